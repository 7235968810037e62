import { constants } from "node:buffer";
import { InferenceError } from "@x/protocol";
import { invalidArgument, quote } from "@x/protocol/internal";
import type { MappingHandle } from "../native/bindings.js";
import { addon } from "../native/load.js";
import { checkCount, checkMode, checkRange, normalizeKey } from "./checks.js";
import { attempt } from "./system-errors.js";

/**
 * A shared-memory object mapped into this process. No order of calls can crash the process or expose other memory:
 * after `close()` every view is empty, and a socket write that was still pending on one sends zeros.
 *
 * ```ts
 * const pool = Mapping.sealed(64 * 1024 * 1024);
 * spawn(process.execPath, [script], { stdio: ["ignore", "inherit", "inherit", pool.descriptor] });
 * // In the child:
 * const same = Mapping.fromDescriptor(3);
 * const lent = same.view(offset, byteSize);
 * same.release(lent); // typed arrays over `lent` now have length 0
 * ```
 */
export class Mapping implements Disposable {
  /** The size of the whole object. */
  readonly byteSize: number;
  readonly #label: string;
  readonly #views = new Set<ArrayBuffer>();
  #handle: MappingHandle | undefined;

  private constructor(handle: MappingHandle, label: string) {
    this.byteSize = handle.byteSize;
    this.#handle = handle;
    this.#label = label;
  }

  /**
   * Zeroed memory to share with a child process, which inherits `descriptor`. It has no name, so no client can
   * register it and nothing is left however the processes die, and nobody can resize it. It does not count against
   * /dev/shm, and a page costs nothing until it is touched, so it may be large.
   */
  static sealed(byteSize: number): Mapping {
    checkCount("byteSize", byteSize, 1);
    const handle = attempt(`create ${byteSize} bytes of shared memory`, () => addon().createSealed(byteSize));
    return new Mapping(handle, "the shared memory");
  }

  /** Maps the whole object behind an inherited descriptor. The descriptor stays the caller's, who may close it at once. */
  static fromDescriptor(descriptor: number): Mapping {
    checkCount("descriptor", descriptor);
    const handle = attempt(`map descriptor ${descriptor}`, () => addon().openDescriptor(descriptor));
    return new Mapping(handle, "the shared memory");
  }

  /** Creates a named, zeroed object with its space reserved and the permission bits `mode`. `close()` removes the key. */
  static create(key: string, byteSize: number, mode = 0o600): Mapping {
    const normalized = normalizeKey(key);
    checkCount("byteSize", byteSize, 1);
    checkMode(mode);
    const label = `shared memory ${quote(normalized)}`;
    const create = () => addon().createNamed(normalized, byteSize, mode);
    return new Mapping(attempt(`create ${label} of ${byteSize} bytes`, create), label);
  }

  /** Maps the whole of a named object that exists. `close()` leaves the key. */
  static open(key: string): Mapping {
    const normalized = normalizeKey(key);
    const label = `shared memory ${quote(normalized)}`;
    const open = () => addon().openNamed(normalized);
    return new Mapping(attempt(`open ${label}`, open), label);
  }

  /** The object's file descriptor, for a child's `stdio`. The mapping closes it. */
  get descriptor(): number {
    return this.#open().descriptor;
  }

  get closed(): boolean {
    return this.#handle === undefined;
  }

  /**
   * A new ArrayBuffer over a range, with no copy, that can be emptied apart from every other view. The mapping holds
   * it until `release()` or `close()`. A typed array over it is aligned as far as `offset` is.
   */
  view(offset = 0, byteSize = this.byteSize - offset): ArrayBuffer {
    const handle = this.#openRange(offset, byteSize);
    if (byteSize > constants.MAX_LENGTH) {
      const limit = `this Node's limit of ${constants.MAX_LENGTH} bytes for a buffer`;
      throw invalidArgument(`a view of ${byteSize} bytes is above ${limit}`);
    }
    if (byteSize === 0) return new ArrayBuffer(0);
    const view = addon().view(handle, offset, byteSize);
    this.#views.add(view);
    return view;
  }

  /**
   * Empties a view, so that every typed array over it has length 0. Does nothing to a buffer that is not a live view
   * of this mapping. A socket write that was already pending on the view still reads the range.
   */
  release(view: ArrayBuffer): void {
    if (this.#views.delete(view) && view.byteLength > 0) addon().detach(view);
  }

  /** Copies `source` to `offset`, without making a view. */
  write(offset: number, source: Uint8Array): void {
    addon().copyIn(this.#openRange(offset, source.byteLength), offset, source);
  }

  /** Fills `target` from `offset`, without making a view. */
  read(offset: number, target: Uint8Array): void {
    addon().copyOut(this.#openRange(offset, target.byteLength), offset, target);
  }

  /** Gives the whole pages within a range back to the system, for every process. Their contents are lost. */
  discard(offset = 0, byteSize = this.byteSize - offset): void {
    addon().discard(this.#openRange(offset, byteSize), offset, byteSize);
  }

  /** Throws if some process has shrunk the object, after which its lost part reads as zeros. Sealed memory never is. */
  checkIntact(): void {
    if (addon().isIntact(this.#open())) return;
    throw new InferenceError(
      "DATA_LOSS",
      `${this.#label} was shrunk below its ${this.byteSize} bytes while in use, so its contents are lost; create it again`,
    );
  }

  /** Empties every view and lets go of the object. May be called any number of times. */
  close(): void {
    const handle = this.#handle;
    if (handle === undefined) return;
    this.#handle = undefined;
    for (const view of this.#views) this.release(view);
    addon().close(handle);
  }

  [Symbol.dispose](): void {
    this.close();
  }

  #open(): MappingHandle {
    if (this.#handle === undefined) throw new InferenceError("FAILED_PRECONDITION", `${this.#label} is closed`);
    return this.#handle;
  }

  #openRange(offset: number, byteSize: number): MappingHandle {
    const handle = this.#open();
    checkRange(offset, byteSize, this.byteSize, this.#label);
    return handle;
  }
}
