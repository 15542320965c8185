// Runs the methods in this folder, on onnxruntime-web or onnxruntime-node.
//
//   import { load } from "./loader.mjs";
//
//   const model = await load(folder);
//   const outputs = await model.forward(x);

const FORMAT_VERSION = 1;
const IS_NODE = typeof globalThis.process?.versions?.node === "string" && !globalThis.document;
// For each dtype: its name in a safetensors file, and the array that holds it.
const DTYPES = {
  bool: ["BOOL", Uint8Array],
  float16: ["F16", globalThis.Float16Array ?? Uint16Array],
  float32: ["F32", Float32Array],
  float64: ["F64", Float64Array],
  int8: ["I8", Int8Array],
  int16: ["I16", Int16Array],
  int32: ["I32", Int32Array],
  int64: ["I64", BigInt64Array],
  uint8: ["U8", Uint8Array],
  uint16: ["U16", Uint16Array],
  uint32: ["U32", Uint32Array],
  uint64: ["U64", BigUint64Array],
};

const nameOf = (port) => port.user_name ?? port.name;
const countOf = (shape) => shape.reduce((count, size) => count * size, 1);
const isTensor = (value) => ArrayBuffer.isView(value?.data) && Array.isArray(value.dims);
const isOnDisk = (place) => IS_NODE && !/^https?:/.test(place);

async function bytesOf(source) {
  if (source instanceof Blob) return new Uint8Array(await source.arrayBuffer());
  if (source instanceof ArrayBuffer || source instanceof Uint8Array) return new Uint8Array(source);
  if (isOnDisk(source)) return new Uint8Array(await (await import("node:fs/promises")).readFile(source));
  const response = await fetch(source);
  if (!response.ok) throw new Error(`cannot fetch ${source}: status ${response.status}`);
  return new Uint8Array(await response.arrayBuffer());
}

function requireVersion(file, version) {
  if (String(version) !== String(FORMAT_VERSION)) {
    const reads = `this loader reads version ${FORMAT_VERSION}: use the one that came with it`;
    throw new Error(`${file} has format version ${version}, but ${reads}`);
  }
}

function parse(file, bytes) {
  try {
    return JSON.parse(new TextDecoder().decode(bytes));
  } catch (cause) {
    throw new Error(`${file} is truncated or damaged: ${cause.message}`, { cause });
  }
}

async function readDescription(file) {
  const content = parse(file, await bytesOf(file));
  requireVersion(file, content.version);
  return content;
}

function fromNumbers(value, port) {
  const dims = [];
  for (let row = value; Array.isArray(row); row = row[0]) dims.push(row.length);
  const flatten = (row, depth) => {
    if (depth === dims.length ? Array.isArray(row) : row?.length !== dims[depth]) {
      throw new RangeError(`the rows of ${nameOf(port)} differ in length`);
    }
    return depth === dims.length ? [row] : row.flatMap((each) => flatten(each, depth + 1));
  };
  const numbers = flatten(value, 0);
  const Kind = DTYPES[port.dtype][1];
  if (!numbers.every((n) => ["number", "bigint", "boolean"].includes(typeof n))) {
    throw new TypeError(`${nameOf(port)} must be a tensor, a number or nested arrays of numbers`);
  }
  if (port.dtype === "float16" && Kind === Uint16Array) {
    throw new TypeError(`${nameOf(port)} must be a tensor, as this JavaScript has no Float16Array`);
  }
  const data = Kind.from(numbers, port.dtype.endsWith("int64") ? BigInt : Number);
  if (!port.dtype.startsWith("float") && numbers.some((n, i) => n != data[i])) {
    throw new RangeError(`${nameOf(port)} has numbers that are not ${port.dtype}`);
  }
  return { type: port.dtype, data, dims };
}

// A copy, as the caller may change its own array while the call waits.
function asTensor(ort, value, port) {
  const [name, { dtype, shape }] = [nameOf(port), port];
  if (!DTYPES[dtype]) throw new TypeError(`${name} is ${dtype}, which JavaScript has no array for`);
  const { type, data, dims } = isTensor(value) ? value : fromNumbers(value, port);
  if (type ? type !== dtype : !(data instanceof DTYPES[dtype][1])) {
    throw new TypeError(`${name} must be ${dtype}, got ${type ?? data.constructor.name}`);
  }
  if (dims.length !== shape.length || shape.some((n, i) => typeof n === "number" && n !== dims[i])) {
    throw new RangeError(`${name} must have the shape [${shape}], got [${dims}]`);
  }
  return new ort.Tensor(dtype, data.slice(), [...dims]);
}

// A dynamic size is a name, or is derived from one, as `2*s1 + 1`.
function requireSizes(feeds, ports, bounds) {
  const found = new Map();
  for (const port of ports) {
    port.shape.forEach((text, dim) => {
      if (typeof text === "number") return;
      const size = feeds[port.name].dims[dim];
      const { min, max, linear: [symbol, factor, offset] = [text, 1, 0] } = bounds[text] ?? {};
      if (!found.has(symbol)) found.set(symbol, Math.floor((size - offset) / factor));
      const expected = found.get(symbol) * factor + offset;
      const rule =
        (min > 2 && size < min && `at least ${min}`) || // export allows 0 and 1
        (max != null && size > max && `at most ${max}`) ||
        (size !== expected && `${expected}, to fit the other sizes`);
      if (rule) throw new RangeError(`size ${dim} of ${nameOf(port)} must be ${rule}, got ${size}`);
    });
  }
}

async function readState(ort, source, ports, model) {
  const file = typeof source === "string" ? source : "the checkpoint";
  const bytes = await bytesOf(source);
  const start = bytes.length < 8 ? Infinity : 8 + Number(new DataView(bytes.buffer).getBigUint64(0, true));
  const { __metadata__: about = {}, ...entries } = parse(file, bytes.subarray(8, start));
  requireVersion(file, about.version ?? FORMAT_VERSION);
  const foreign = (why) => new Error(`${file} is a checkpoint of another model${why}`);
  if (model && (about.model ?? model) !== model) throw foreign("");
  const lacking = [...ports.values()].find((port) => port.updated && !(port.name in entries));
  if (lacking) throw foreign(`: it lacks ${lacking.name}`);
  const state = new Map();
  for (const [name, { dtype, shape, data_offsets: [from, to] }] of Object.entries(entries)) {
    const port = ports.get(name);
    const [stored, Kind] = DTYPES[port?.dtype] ?? [];
    if (stored !== dtype || `${shape}` !== `${port.shape}`) {
      throw foreign(`: it has ${name} as ${dtype} [${shape}]`);
    }
    if (start + to > bytes.length || to - from !== countOf(shape) * Kind.BYTES_PER_ELEMENT) {
      throw new Error(`${file} is truncated or damaged, at ${name}`);
    }
    state.set(name, new ort.Tensor(port.dtype, new Kind(bytes.slice(start + from, start + to).buffer), shape));
  }
  return state;
}

function asSafetensors(state, model) {
  const header = { __metadata__: { version: String(FORMAT_VERSION), ...(model && { model }) } };
  // With the widest first, every tensor is aligned.
  const entries = [...state].sort(([, a], [, b]) => b.data.BYTES_PER_ELEMENT - a.data.BYTES_PER_ELEMENT);
  let end = 0;
  for (const [name, { type, dims, data }] of entries) {
    header[name] = { dtype: DTYPES[type][0], shape: dims, data_offsets: [end, (end += data.byteLength)] };
  }
  const text = new TextEncoder().encode(JSON.stringify(header));
  const start = 8 + Math.ceil(text.length / 8) * 8;
  const bytes = new Uint8Array(start + end).fill(0x20, 8, start);
  new DataView(bytes.buffer).setBigUint64(0, BigInt(start - 8), true);
  bytes.set(text, 8);
  for (const [name, { data }] of entries) {
    bytes.set(new Uint8Array(data.buffer, data.byteOffset, data.byteLength), start + header[name].data_offsets[0]);
  }
  return bytes;
}

async function replaceFile(path, bytes) {
  const fs = await import("node:fs/promises");
  const scratch = `${path}.${crypto.randomUUID()}.tmp`;
  try {
    await fs.writeFile(scratch, bytes, { flush: true });
    await fs.rename(scratch, path);
  } finally {
    await fs.rm(scratch, { force: true });
  }
}

// A function from a description to its session. Only onnxruntime-node reads the disk itself.
async function sessionMaker(ort, folder, files, threads) {
  const readsDisk = isOnDisk(folder) && !ort.env.versions.web;
  const contents = {};
  for (const [name, { bytes }] of Object.entries(files).filter(([, file]) => "bytes" in file)) {
    const path = `${folder}/${name}`;
    const size = readsDisk
      ? (await (await import("node:fs/promises")).stat(path)).size
      : (contents[name] = await bytesOf(path)).length;
    if (size !== bytes) {
      throw new Error(`${path} is truncated or from another save: it has ${size} bytes, not ${bytes}`);
    }
  }
  if (threads && ort.env.versions.web) ort.env.wasm.numThreads = threads;
  const weights = Object.entries(contents).filter(([name]) => !name.endsWith(".onnx"));
  const options = {
    logSeverityLevel: 4,
    ...(readsDisk ? threads && { intraOpNumThreads: threads } : { externalData: weights.map(([path, data]) => ({ path, data })) }),
  };
  return ({ program }) => ort.InferenceSession.create(contents[program] ?? `${folder}/${program}`, options);
}

function feedsFor(ort, name, about, given) {
  const ports = about.inputs.filter((port) => port.role !== "state");
  const isByName = given.length === 1 && given[0]?.constructor === Object && !isTensor(given[0]);
  const values = isByName ? ports.map((port) => given[0][nameOf(port)]) : given;
  const count = (isByName ? Object.keys(given[0]) : given).length;
  if (count !== ports.length || values.includes(undefined)) {
    throw new TypeError(`${name} takes ${ports.map(nameOf).join(", ") || "no inputs"}`);
  }
  const feeds = Object.fromEntries(ports.map((port, i) => [port.name, asTensor(ort, values[i], port)]));
  requireSizes(feeds, ports, about.sizes);
  return [feeds, new Map(ports.map((port, i) => [nameOf(port), values[i]]))];
}

async function call(name, about, session, state, [feeds, own]) {
  for (const port of about.inputs) if (port.role === "state") feeds[port.name] = state.get(port.name);
  const results = await session.run(feeds, { logSeverityLevel: 4 }).catch((cause) => {
    // A run-time check is an index into a table of one element.
    const number = /idx=(\d+) must be within the inclusive range \[-1,0\]/.exec(cause)?.[1];
    throw new RangeError(`${name} failed: ${about.checks?.[number] ?? cause.message ?? cause}`, { cause });
  });
  const outputs = {};
  for (const port of about.outputs) {
    if (port.role === "update") state.set(port.of, results[port.name]);
    else if (port.role !== "mutation") outputs[nameOf(port)] = results[port.name];
    else if (isTensor(own.get(port.of))) own.get(port.of).data.set(results[port.name].data);
  }
  return outputs;
}

/**
 * `folder` is a URL, or in Node a path. `state` is a checkpoint to go on from: a URL or a path, its
 * bytes, or a File. `ort` is the runtime's module, if it cannot be imported by its name.
 */
export async function load(folder, { threads, state: checkpoint, ort } = {}) {
  ort ??= await import(IS_NODE ? "onnxruntime-node" : "onnxruntime-web");
  ort = ort.InferenceSession ? ort : ort.default;
  folder = String(folder).replace(/\/+$/, "");
  if (IS_NODE && folder.startsWith("file:")) folder = (await import("node:url")).fileURLToPath(folder);
  const { methods } = await readDescription(`${folder}/bundle.json`);
  const described = await Promise.all(methods.map((name) => readDescription(`${folder}/${name}.json`)));
  const [first] = described;
  const ports = new Map();
  for (const port of described.flatMap((about) => about.inputs)) {
    if (port.role === "state" && !ports.get(port.name)?.updated) ports.set(port.name, port);
  }

  const state = new Map();
  const restore = async (source) => {
    for (const entry of await readState(ort, source, ports, first.model)) state.set(...entry);
  };
  await restore(`${folder}/${first.state}`);
  if (checkpoint) await restore(checkpoint);

  // Calls run one after the other, even if the caller does not await each.
  let last = Promise.resolve();
  const inTurn = (work) => {
    const result = last.then(work);
    last = result.catch(() => {});
    return result;
  };
  const model = {
    methods,
    state: Object.create(null),
    reset: () => inTurn(() => restore(`${folder}/${first.state}`)),
    /** Gives the checkpoint's bytes. In Node, it also replaces the file at `path`, if there is one. */
    save: (path) =>
      inTurn(async () => {
        const bytes = asSafetensors(state, first.model);
        if (path && IS_NODE) await replaceFile(path, bytes);
        return bytes;
      }),
  };
  for (const [name, port] of ports) {
    const set = (value) => state.set(name, asTensor(ort, value, port));
    Object.defineProperty(model.state, name, { enumerable: true, get: () => state.get(name), set });
  }
  Object.preventExtensions(model.state);
  const sessionFor = await sessionMaker(ort, folder, first.files, threads);
  for (const [i, name] of methods.entries()) {
    const session = await sessionFor(described[i]);
    model[name] = async (...given) => {
      const inputs = feedsFor(ort, name, described[i], given);
      return inTurn(() => call(name, described[i], session, state, inputs));
    };
  }
  return model;
}
