import type { ModelCall } from "./call.js";

/**
 * Passes an answer on, reading it whether or not the caller does. So a stream that is dropped or
 * never read still ends its call, with the provider's own counts and no wait for the collector.
 */
export function readAhead<Chunk>(
  call: ModelCall,
  chunks: AsyncIterable<Chunk>,
  stopSource: (reason: unknown) => Promise<void>,
): ReadableStream<Chunk> {
  let isCancelled = false;
  let failure: { error: unknown } | undefined;

  async function pump(controller: ReadableStreamDefaultController<Chunk>) {
    try {
      for await (const chunk of chunks) if (!isCancelled) controller.enqueue(chunk);
      await call.end("completed");
      if (!isCancelled) controller.close();
    } catch (error) {
      await call.fail(error);
      // Failing a stream empties its queue, so the caller first gets what has arrived.
      if (controller.desiredSize === 0) controller.error(error);
      else failure = { error };
    }
  }

  return new ReadableStream<Chunk>(
    {
      start: (controller) => void pump(controller),
      pull: (controller) => failure && controller.error(failure.error),
      async cancel(reason) {
        isCancelled = true;
        await Promise.allSettled([call.end("cancelled"), stopSource(reason)]);
      },
    },
    { highWaterMark: 0 },
  );
}
