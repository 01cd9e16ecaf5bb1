"""Runs the code samples of a Markdown page in order, in one bash."""

import os
import re
import signal
import socket
import subprocess
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from markdown_it import MarkdownIt

from tests.support.processes import RUNTAB
from tests.support.stand_ins import StandIns

ROOT = Path(__file__).parents[2]
DEFAULT_PORT = "8402"
EXTENSIONS = {"python": "py", "js": "mjs"}
# curl exits with 0 whatever the status, so each sample's statuses are kept and checked afterwards.
PRELUDE = """set -eo pipefail; shopt -s inherit_errexit
curl() { command curl --dump-header "$(mktemp "$sample.headers.XXXXXX")" "$@"; }"""


@dataclass
class Sample:
    line: int
    language: str
    code: str

    def announced_errors(self):
        comments = " ".join(re.findall(r"(?:^|\s)# .*", self.code))
        return set(re.findall(r"\b[45]\d\d\b", comments)) if self.language == "sh" else set()


def samples_in(page):
    """Every block of code but `text`, which shows output."""
    return [
        Sample(token.map[0] + 1, token.info.strip(), token.content)
        for token in MarkdownIt().parse(page.read_text())
        if token.type in ("fence", "code_block") and token.info.strip() != "text"
    ]


class Shell(ExitStack):
    """A reader's terminal: an empty directory, and an environment built from nothing."""

    def __init__(self, page, tmp_path):
        super().__init__()
        self.page, self.samples = page, samples_in(page)
        self.directory = tmp_path / "reader"
        self.directory.mkdir()
        self.before, self.after = [], []  # Lines of bash around the samples.
        self.readers = {"sh": "source {}", "python": "python {}", "js": "node {}"}
        self.tools = self.enter_context(StandIns(tmp_path))
        # First on the PATH, they hide any real ones.
        self.claude, self.codex = self.tools.install("claude"), self.tools.install("codex")
        self.environment = self.tools.environment
        programs = [self.tools.bin, Path(RUNTAB[0]).parent, os.environ["PATH"]]
        closed = self.enter_context(socket.socket())
        closed.bind(("127.0.0.1", 0))
        nowhere = f"http://127.0.0.1:{closed.getsockname()[1]}"
        self.environment |= {
            "PATH": os.pathsep.join(map(str, programs)),
            "PYTHONPATH": os.pathsep.join(map(str, [ROOT, ROOT / "clients/python"])),
            "http_proxy": nowhere,
            "https_proxy": nowhere,
            "no_proxy": "127.0.0.1,localhost",
        }

    def replace(self, old, new):
        matching = [sample for sample in self.samples if old in sample.code]
        assert matching, f"no sample of {self.page.name} has {old!r}"
        for sample in matching:
            sample.code = sample.code.replace(old, str(new))

    def write(self, name, text):
        path = self.directory / name
        path.write_text(text)
        return path

    def run(self):
        steps = [self._step(sample) for sample in self.samples]
        script = [PRELUDE, "sample=$PWD/set-up", *self.before, *steps, "sample=$PWD/end"]
        log = self.directory.with_name("output.log")
        with log.open("w") as output:
            bash = subprocess.Popen(
                ["bash", "-c", "\n".join([*script, *self.after])],
                cwd=self.directory,
                env=self.environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        with suppress(subprocess.TimeoutExpired):
            bash.wait(120)
        with suppress(ProcessLookupError):
            os.killpg(bash.pid, signal.SIGKILL)  # With what a sample left in the background.
        printed = log.read_text()
        assert bash.wait() == 0, f"a sample failed:\n{printed}"
        for sample in self.samples:
            met, announced = self._errors_met(sample), sample.announced_errors()
            assert met == announced, f"{self._place(sample)} met {met}, not {announced}:\n{printed}"

    def _step(self, sample):
        place = self._place(sample)
        assert sample.language in self.readers, f"{place}: nothing reads {sample.language!r}"
        assert not re.search(rf":{DEFAULT_PORT}\b", sample.code), f"{place} needs a free port"
        path = self.write(self._file_name(sample), sample.code)
        reader = self.readers[sample.language].format('"$sample"')
        return f"echo '--- {place}'; sample='{path}'\n{reader}"

    def _errors_met(self, sample):
        dumps = self.directory.glob(f"{self._file_name(sample)}.headers.*")
        headers = "".join(path.read_text() for path in dumps)
        return set(re.findall(r"^HTTP/\S+ ([45]\d\d)", headers, re.MULTILINE))

    def _file_name(self, sample):
        return f"line_{sample.line}.{EXTENSIONS.get(sample.language, sample.language)}"

    def _place(self, sample):
        return f"{self.page.name}:{sample.line}"
