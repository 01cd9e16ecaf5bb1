/** Node's modules are asked for at run time, so that the package loads and bundles without them. */
export const node: Partial<Pick<NodeJS.Process, "env" | "getBuiltinModule">> =
  globalThis.process ?? {};
