// What a model process sends. Every view points into the frame or the pool, and lasts only while the frame is handled.
#pragma once

#include <optional>
#include <string_view>
#include <variant>
#include <vector>

#include "../base/failure.h"
#include "format.h"

namespace xinfer {

struct Value {
  Tag tag = Tag::absent;
  uint64_t bits = 0;  // Of either kind of integer.
  double real = 0;
  std::string_view text;  // Or bytes.
};

struct NamedValue {
  std::string_view name;
  Value value;
};
using Parameters = std::vector<NamedValue>;

/** Its data has been checked against its datatype and shape. */
struct Tensor {
  std::string_view name;
  uint8_t datatype;
  std::vector<int64_t> shape;
  std::string_view data;
  std::optional<uint32_t> slot;
};
using Tensors = std::vector<Tensor>;

namespace message {

struct Hello {
  uint32_t version;
  std::string_view node_version;
};
struct Loaded {
  bool has_is_ready;
  std::string_view config;
};
struct Initialized {
  uint32_t concurrency;
  bool decoupled;
};
struct Answer {
  std::string_view json;
};
struct Response {
  Outcome error;
  Parameters parameters;
  Tensors outputs, states;
};
struct End {
  Outcome error;
  bool rescheduled;
  double compute_start_ms, compute_end_ms;
};
struct Executed {
  uint32_t batch_size;
};
struct Cancel {
  Outcome error;
};
struct Credit {
  int64_t weight;
};
struct Free {};
struct Infer {
  uint32_t parent;
  bool stream;
  std::string_view model, version, request_id;
  Parameters parameters;
  Tensors inputs;
  std::vector<std::string_view> output_names;
  Value sequence_id;
  uint8_t sequence_flags;
  Value priority, queue_timeout;
};
struct Operation {
  std::string_view name, model, version;
  bool flag;
  Parameters parameters;
};
struct Log {
  uint8_t level;
  std::string_view text;
};
struct Metric {
  enum Action : uint8_t { add, set, observe, remove, read } action;
  enum Kind : uint8_t { counter, gauge, histogram } kind;
  std::string_view name, help;
  std::vector<double> buckets;
  std::vector<std::pair<std::string_view, std::string_view>> labels;
  double amount;
};
struct Crash {
  std::string_view cause;
};
struct Sources {
  std::string_view fields;  // Only ever written back.
};

using Body = std::variant<Hello, Loaded, Initialized, Answer, Response, End, Executed, Cancel, Credit, Free, Infer,
                          Operation, Log, Metric, Crash, Sources>;

}  // namespace message

struct Message {
  uint32_t id;
  message::Body body;
};

}  // namespace xinfer
