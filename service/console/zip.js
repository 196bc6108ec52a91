// Dropped folders go to the service as a ZIP, so that its one reader decides what they mean. Nothing is compressed, and
// the archive refers to the files without holding them in memory.

const MOST_FILES = 0xfffe;
const MOST_BYTES = 0xf0000000; // ZIP's 32-bit offsets, less room for headers
const UTF8_NAMES = 0x800;
const FIRST_DATE = 0x21;

const CRC_TABLE = Int32Array.from({ length: 256 }, (_, byte) => {
  for (let bit = 0; bit < 8; bit++) byte = byte & 1 ? 0xedb88320 ^ (byte >>> 1) : byte >>> 1;
  return byte;
});

/** `files` is a list of {path, file}. `progress` gets the share that is done. */
export async function zip(files, progress) {
  if (files.length > MOST_FILES || files.reduce((sum, { file }) => sum + file.size, 0) > MOST_BYTES) {
    throw new Error("One drop takes 65,000 files and 4 GB at most. Drop a ZIP of them, or a part at a time");
  }
  const [body, directory] = [[], []];
  let [offset, directorySize] = [0, 0];
  for (const [index, { path, file }] of files.entries()) {
    const name = new TextEncoder().encode(path);
    const common = [
      ...short(20, UTF8_NAMES, 0, 0, FIRST_DATE),
      ...long(await checksum(file), file.size, file.size),
      ...short(name.length, 0),
    ];
    const header = Uint8Array.from([...long(0x04034b50), ...common, ...name]);
    const entry = Uint8Array.from([...long(0x02014b50), ...short(20), ...common, ...short(0, 0, 0), ...long(0, offset), ...name]);
    body.push(header, file);
    directory.push(entry);
    offset += header.length + file.size;
    directorySize += entry.length;
    progress((index + 1) / files.length);
  }
  const end = [...long(0x06054b50), ...short(0, 0, files.length, files.length), ...long(directorySize, offset), ...short(0)];
  return new Blob([...body, ...directory, Uint8Array.from(end)]);
}

const short = (...values) => values.flatMap((value) => [value & 255, (value >>> 8) & 255]);
const long = (...values) => values.flatMap((value) => short(value, value >>> 16));

async function checksum(file) {
  const piece = 2 ** 22;
  let crc = -1;
  for (let start = 0; start < file.size; start += piece) {
    const bytes = new Uint8Array(await file.slice(start, start + piece).arrayBuffer());
    for (let i = 0; i < bytes.length; i++) crc = CRC_TABLE[(crc ^ bytes[i]) & 255] ^ (crc >>> 8);
  }
  return ~crc;
}
