import type { NumericDatatype, Tensor } from "@x/protocol";
import { buildTensor, datatypeOfArray, invalidArgument, isRecord } from "@x/protocol/internal";
import { checkChoice, checkCount, checkOptionNames, wrongValue } from "../options/check.js";

interface Size {
  readonly width: number;
  readonly height: number;
  /** 1 for grey, 2 for grey and alpha, 3 for RGB, 4 for RGBA. By default, whatever the data's length says. */
  readonly channels?: number | undefined;
}

/** Interleaved pixels, row by row: the result of sharp's `raw().toBuffer({ resolveWithObject: true })`, or `ImageData`. */
export type RawPixels = { readonly data: Uint8Array | Uint8ClampedArray | Uint16Array | Float32Array } & (
  | Size
  | { readonly info: Size }
);

/**
 * What a model expects of a picture. `layout`, `channelOrder` and `scale` have no default, because a wrong one gives
 * wrong results and no error.
 */
export interface PixelOptions<D extends NumericDatatype = "FP32"> {
  /** Channels first or last. With `N`, the tensor has a batch dimension of 1. */
  readonly layout: "CHW" | "HWC" | "NCHW" | "NHWC";
  /** Alpha is dropped, and grey is repeated for a model that takes colour. */
  readonly channelOrder: "RGB" | "BGR" | "GRAY";
  /** Each value becomes `(value * scale - mean) / std`. `1 / 255` gives 0 to 1. */
  readonly scale: number;
  /** One number, or one for each channel in `channelOrder`. 0 by default. */
  readonly mean?: number | readonly number[] | undefined;
  /** One number, or one for each channel in `channelOrder`. 1 by default. */
  readonly std?: number | readonly number[] | undefined;
  /** FP32 by default. */
  readonly datatype?: D | undefined;
}

const OPTION_NAMES = new Set(["layout", "channelOrder", "scale", "mean", "std", "datatype"]);
const SOURCE_CHANNELS = { RGB: [0, 1, 2], BGR: [2, 1, 0], GRAY: [0] };

/**
 * Turns raw pixels into a tensor.
 * @example pixelsToTensor(pixels, { layout: "CHW", channelOrder: "RGB", scale: 1 / 255 });
 */
export function pixelsToTensor<D extends NumericDatatype = "FP32">(
  pixels: RawPixels,
  options: PixelOptions<D>,
): Tensor<D> {
  checkOptionNames(options, OPTION_NAMES, "pixelsToTensor");
  const layout = checkChoice(options.layout, "layout", ["CHW", "HWC", "NCHW", "NHWC"]);
  const order = checkChoice(options.channelOrder, "channelOrder", ["RGB", "BGR", "GRAY"]);
  const { scale } = options;
  if (!Number.isFinite(scale)) throw wrongValue("scale", "a number, such as 1 / 255", scale);
  const { width, height, channels } = checkSize(pixels);
  if (order === "GRAY" && channels > 2) {
    throw invalidArgument(`the model takes greyscale, but the pixels have ${channels} channels; convert them first`);
  }
  const sources = SOURCE_CHANNELS[order].map((channel) => (channels > 2 ? channel : 0));
  const depth = sources.length;
  const means = perChannel(options.mean ?? 0, "mean", depth);
  const deviations = perChannel(options.std ?? 1, "std", depth);
  if (deviations.includes(0)) throw invalidArgument("std cannot be 0");

  const { data } = pixels;
  const count = width * height;
  const isPlanar = layout.endsWith("CHW");
  const step = isPlanar ? 1 : depth;
  const values = new (options.datatype === "FP64" ? Float64Array : Float32Array)(count * depth);
  sources.forEach((source, channel) => {
    const mean = means[channel]!;
    const deviation = deviations[channel]!;
    for (
      let from = source, to = isPlanar ? channel * count : channel;
      from < data.length;
      from += channels, to += step
    ) {
      values[to] = (data[from]! * scale - mean) / deviation;
    }
  });
  const shape = [
    ...(layout.startsWith("N") ? [1] : []),
    ...(isPlanar ? [depth, height, width] : [height, width, depth]),
  ];
  return buildTensor(values, { datatype: options.datatype, shape }, "the picture") as Tensor<D>;
}

function checkSize(pixels: RawPixels): { width: number; height: number; channels: number } {
  if (!isRecord(pixels as unknown) || !datatypeOfArray(pixels.data)) {
    throw wrongValue("the pixels", "{ data, info } or { data, width, height }", pixels);
  }
  const size = "info" in pixels ? pixels.info : pixels;
  const width = checkCount(size.width, "width");
  const height = checkCount(size.height, "height");
  const { length } = pixels.data;
  const channels = size.channels ?? length / (width * height);
  if ([1, 2, 3, 4].includes(channels) && length === width * height * channels) return { width, height, channels };
  throw invalidArgument(
    `${length} values are not ${width} by ${height} pixels of ${size.channels ?? "1 to 4"} channels; a PNG or JPEG must be decoded first`,
  );
}

function perChannel(value: number | readonly number[], name: string, depth: number): readonly number[] {
  const values = typeof value === "number" ? Array<number>(depth).fill(value) : value;
  if (Array.isArray(values as unknown) && values.length === depth && values.every(Number.isFinite)) return values;
  throw wrongValue(name, `a number, or a list of ${depth}`, value);
}
