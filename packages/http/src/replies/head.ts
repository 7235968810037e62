import { ERROR_CODE_HEADER, JSON_SIZE_HEADER } from "@x/protocol/http";

/** The status of a reply, and the headers that the transport acts on. */
export interface ReplyHead {
  readonly status: number;
  /** The size of the body as its decoder will get it, if that is known. */
  readonly contentLength: string | undefined;
  readonly contentType: string | undefined;
  /** The compression that the decoder has yet to undo. */
  readonly contentEncoding: string | undefined;
  readonly jsonSize: string | undefined;
  readonly errorCode: string | undefined;
  readonly location: string | undefined;
  readonly retryAfter: string | undefined;
}

/** `header` gives a header's value by its name in lower case. */
export function readReplyHead(status: number, header: (name: string) => string | undefined): ReplyHead {
  return {
    status,
    contentLength: header("content-length"),
    contentType: header("content-type"),
    contentEncoding: header("content-encoding"),
    jsonSize: header(JSON_SIZE_HEADER),
    errorCode: header(ERROR_CODE_HEADER),
    location: header("location"),
    retryAfter: header("retry-after"),
  };
}
