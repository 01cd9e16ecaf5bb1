"""What the TypeScript client, with its spool on disk, adds to a run's two requests."""

import json
import subprocess

from bench.harness import HERE, report, runtab_server
from tests.support.processes import ADMIN_KEY, environment


def typescript_client(cluster, folder):
    if not (HERE.parent / "clients/typescript/dist").is_dir():
        print("The TypeScript client is not built (make typescript), so it is not measured.")
        return
    with runtab_server(folder / "runtab.db") as server:
        settings = environment(
            RUNTAB_URL=server.url, RUNTAB_API_KEY=ADMIN_KEY, RUNTAB_SPOOL_DIR=str(folder / "spool")
        )
        output = subprocess.check_output(["node", HERE / "typescript_client.mjs"], env=settings)
    means = json.loads(output)
    report(
        "a run through the TypeScript client, against bare fetch",
        means["client"] / means["bare"],
        "{client:.2f} against {bare:.2f} ms".format(**means),
        at_most=1.3,
    )


BENCHMARKS = [typescript_client]
