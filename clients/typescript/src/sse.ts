export interface ServerEvent {
  /** As it was sent, with its blank line. */
  text: string;
  data: string;
}

export async function* chunksOf<Chunk>(reader: ReadableStreamDefaultReader<Chunk>) {
  for (let next = await reader.read(); !next.done; next = await reader.read()) yield next.value;
}

/** The texts add up to the whole body, so the last event may be a broken one. */
export async function* serverEvents(body: AsyncIterable<Uint8Array>): AsyncGenerator<ServerEvent> {
  const decoder = new TextDecoder();
  let lines: string[] = [];
  let unfinished = "";
  for await (const bytes of body) {
    const pieces = decoder.decode(bytes, { stream: true }).split("\n");
    pieces[0] = unfinished + pieces[0];
    unfinished = pieces.pop() ?? "";
    for (const line of pieces) {
      lines.push(`${line}\n`);
      if (line !== "" && line !== "\r") continue;
      yield eventOf(lines);
      lines = [];
    }
  }
  if (lines.length || unfinished) yield eventOf([...lines, unfinished]);
}

function eventOf(lines: string[]): ServerEvent {
  const data = lines.filter((line) => line.startsWith("data:")).map((line) => line.slice(5));
  return { text: lines.join(""), data: data.join("").trim() };
}
