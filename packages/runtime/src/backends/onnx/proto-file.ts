import { readSync } from "node:fs";
import { BinaryReader, WireType } from "@bufbuild/protobuf/wire";

const WINDOW_BYTES = 1 << 16;
const LONGEST_FIELD_HEAD = 15;

/** A file that is read through a small window. */
export class FileWindow {
  readonly #descriptor: number;
  #start = 0;
  #bytes = new Uint8Array();

  constructor(descriptor: number) {
    this.#descriptor = descriptor;
  }

  /** Up to `length` bytes at `offset`. */
  read(offset: number, length: number): Uint8Array {
    if (offset < this.#start || offset + length > this.#start + this.#bytes.length) {
      const bytes = new Uint8Array(Math.max(length, WINDOW_BYTES));
      this.#bytes = bytes.subarray(0, readSync(this.#descriptor, bytes, 0, bytes.length, offset));
      this.#start = offset;
    }
    return this.#bytes.subarray(offset - this.#start, offset - this.#start + length);
  }
}

/** A protobuf message inside a file. Only the fields that are asked for are read, so a graph's weights stay on disk. */
export class FileMessage {
  readonly #file: FileWindow;
  readonly #start: number;
  readonly #end: number;
  #fields: Map<number, (number | FileMessage)[]> | undefined;

  constructor(file: FileWindow, start: number, end: number) {
    this.#file = file;
    this.#start = start;
    this.#end = end;
  }

  get bytes(): Uint8Array {
    return this.#file.read(this.#start, this.#end - this.#start);
  }

  messages(field: number): FileMessage[] {
    return this.#values(field).filter((value) => value instanceof FileMessage);
  }

  message(field: number): FileMessage | undefined {
    return this.messages(field).at(-1);
  }

  strings(field: number): string[] {
    return this.messages(field).map(({ bytes }) => new TextDecoder().decode(bytes));
  }

  string(field: number): string {
    return this.strings(field).at(-1) ?? "";
  }

  /** A repeated integer field, packed or not. */
  integers(field: number): number[] {
    return this.#values(field).flatMap((value) => {
      if (typeof value === "number") return [value];
      const reader = new BinaryReader(value.bytes);
      const packed: number[] = [];
      while (reader.pos < reader.len) packed.push(Number(reader.int64()));
      return packed;
    });
  }

  #values(field: number): (number | FileMessage)[] {
    return (this.#fields ??= this.#scan()).get(field) ?? [];
  }

  #scan(): Map<number, (number | FileMessage)[]> {
    const fields = new Map<number, (number | FileMessage)[]>();
    for (let offset = this.#start; offset < this.#end;) {
      const reader = new BinaryReader(this.#file.read(offset, LONGEST_FIELD_HEAD));
      const [field, wireType] = reader.tag();
      const values = fields.get(field) ?? [];
      fields.set(field, values);
      if (wireType === WireType.LengthDelimited) {
        const length = reader.uint32();
        values.push(new FileMessage(this.#file, offset + reader.pos, offset + reader.pos + length));
        offset += length;
      } else if (wireType === WireType.Varint) values.push(Number(reader.int64()));
      else offset += wireType === WireType.Bit32 ? 4 : 8;
      offset += reader.pos;
    }
    return fields;
  }
}
