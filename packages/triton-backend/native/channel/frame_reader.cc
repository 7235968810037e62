#include "frame_reader.h"

#include <cstring>

namespace xinfer {
namespace {

/** The bytes of one element, by datatype number. BYTES has no fixed width. */
constexpr uint8_t widths[] = {0, 1, 1, 2, 4, 8, 1, 2, 4, 8, 2, 4, 8, 0, 2};

class Fields {
 public:
  explicit Fields(std::string_view bytes, std::string_view pool = {}) : rest_(bytes), pool_(pool) {}

  std::string_view take(size_t size) {
    if (size > rest_.size()) throw broken_frame("it is cut short");
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return taken;
  }

  std::string_view take_rest() { return take(rest_.size()); }

  void expect_end() const {
    if (!rest_.empty()) throw broken_frame("it has bytes left over");
  }

  template <class Number>
  Number number() {
    Number value;
    std::memcpy(&value, take(sizeof value).data(), sizeof value);
    return value;
  }

  uint32_t u32() { return number<uint32_t>(); }
  double f64() { return number<double>(); }
  bool flag() { return up_to(1, "flag"); }
  std::string_view text() { return take(u32()); }

  template <class Choice>
  Choice up_to(Choice highest, const char* what) {
    const auto value = number<uint8_t>();
    if (value > static_cast<uint8_t>(highest)) throw broken_frame(std::to_string(value) + " is no " + what);
    return static_cast<Choice>(value);
  }

  /** Nothing is reserved, because the count may be a lie. */
  template <class Item>
  std::vector<Item> list(Item (Fields::*read)()) {
    std::vector<Item> items;
    for (uint32_t left = u32(); left > 0; left--) items.push_back((this->*read)());
    return items;
  }

  Outcome error() {
    const Code code = up_to(Code::unauthenticated, "status");
    return code == Code::ok ? Outcome() : Failure(code, std::string(text()));
  }

  Value value() {
    Value read;
    read.tag = up_to(Tag::bytes, "kind of value");
    if (read.tag == Tag::integer || read.tag == Tag::natural) read.bits = number<uint64_t>();
    if (read.tag == Tag::real) read.real = f64();
    if (read.tag == Tag::text || read.tag == Tag::bytes) read.text = text();
    return read;
  }

  // Unlike a function's arguments, the items of a braced list are evaluated in order.
  NamedValue parameter() { return {text(), value()}; }
  std::pair<std::string_view, std::string_view> label() { return {text(), text()}; }
  Parameters parameters() { return list(&Fields::parameter); }
  Tensors tensors() { return list(&Fields::tensor); }

 private:
  Tensor tensor() {
    Tensor read{text(), up_to<uint8_t>(std::size(widths) - 1, "datatype"), list(&Fields::number<int64_t>), {}, {}};
    if (read.datatype == 0) throw broken_frame("0 is no datatype");
    if (up_to(Place::pool, "place for a tensor") == Place::frame) {
      read.data = text();
    } else {
      read.slot = u32();
      const size_t offset = *read.slot * slot_unit, size = u32();
      if (offset + size > pool_.size()) throw broken_frame("a tensor lies outside the pool");
      read.data = pool_.substr(offset, size);
    }
    check_size(read);
    return read;
  }

  /** Triton's front ends and other backends trust a tensor's shape, and would read past its end. */
  static void check_size(const Tensor& tensor) {
    int64_t elements = 1;
    for (const int64_t size : tensor.shape) {
      if (size < 0 || __builtin_mul_overflow(elements, size, &elements)) throw broken_frame("a shape is impossible");
    }
    Fields data(tensor.data);
    if (elements > static_cast<int64_t>(tensor.data.size())) throw broken_frame("a tensor is smaller than its shape");
    if (const size_t width = widths[tensor.datatype]) {
      data.take(elements * width);
    } else {
      while (elements-- > 0) data.text();
    }
    data.expect_end();
  }

  std::string_view rest_, pool_;
};

message::Response read_response(Fields& in) {
  Outcome error = in.error();
  in.text();  // The model and its version, which only the host sends.
  in.text();
  return {std::move(error), in.parameters(), in.tensors(), in.tensors()};
}

message::Infer read_infer(Fields& in) {
  const uint32_t parent = in.u32();
  in.f64();  // The process enforces the deadline itself.
  message::Infer call{parent, in.flag(), in.text(), in.text(), in.text(), in.parameters(), in.tensors(),
                      in.list(&Fields::text), in.value(), 0, {}, {}};
  if (call.sequence_id.tag != Tag::absent) call.sequence_flags = in.up_to<uint8_t>(3, "set of sequence flags");
  call.priority = in.value();
  call.queue_timeout = in.value();
  in.text();  // Extras are for the server.
  return call;
}

message::Operation read_operation(Fields& in) {
  in.u32();  // Triton cannot tie an operation to a request, or give it a deadline.
  in.f64();
  message::Operation operation{in.text(), in.text(), in.text(), in.flag(), in.parameters()};
  in.text();
  return operation;
}

message::Body read_body(Type type, Fields& in) {
  using namespace message;
  switch (type) {
    case Type::hello: return Hello{in.u32(), in.text()};
    case Type::loaded: in.take(1); return Loaded{in.flag(), in.text()};
    case Type::initialized: return Initialized{in.u32(), in.flag()};
    case Type::answer: return Answer{in.text()};
    case Type::response: return read_response(in);
    case Type::end: return End{in.error(), in.flag(), in.f64(), in.f64()};
    case Type::executed: return Executed{in.u32()};
    case Type::cancel: return Cancel{in.error()};
    case Type::credit: return Credit{in.number<int64_t>()};
    case Type::free: return Free{};
    case Type::infer: return read_infer(in);
    case Type::operation: return read_operation(in);
    case Type::log: return Log{in.up_to<uint8_t>(3, "log level"), in.text()};
    case Type::metric:
      return Metric{in.up_to(Metric::read, "action"), in.up_to(Metric::histogram, "kind of metric"),
                    in.text(), in.text(), in.list(&Fields::f64), in.list(&Fields::label), in.f64()};
    case Type::crash: return Crash{in.text()};
    case Type::sources: return Sources{in.take_rest()};
    default: throw broken_frame("a model process does not send type " + std::to_string(static_cast<int>(type)));
  }
}

}  // namespace

Failure broken_frame(const std::string& problem) {
  return Failure(Code::internal, "it sent a broken frame: " + problem);
}

Message read_frame(std::string_view frame, std::string_view pool) {
  Fields in(frame, pool);
  const auto type = in.number<Type>();
  Message read{in.u32(), read_body(type, in)};
  in.expect_end();
  return read;
}

std::pair<char*, size_t> FrameSplitter::room() {
  constexpr size_t usual_capacity = 256 << 10;
  if (start_ == end_) start_ = end_ = 0;
  if (end_ == 0 && capacity_ != usual_capacity) move_to(usual_capacity);
  if (end_ == capacity_) move_to(std::max(usual_capacity, 2 * (end_ - start_)));
  return {buffer_.get() + end_, capacity_ - end_};
}

void FrameSplitter::move_to(size_t capacity) {
  std::unique_ptr<char[]> moved(new char[capacity]);
  if (end_ > start_) std::memcpy(moved.get(), buffer_.get() + start_, end_ - start_);
  buffer_ = std::move(moved);
  capacity_ = capacity;
  end_ -= start_;
  start_ = 0;
}

std::optional<std::string_view> FrameSplitter::next() {
  const size_t available = end_ - start_;
  if (available < sizeof(uint32_t)) return std::nullopt;
  Fields in({buffer_.get() + start_, available});
  const size_t length = in.u32();
  if (length > largest_frame) throw broken_frame("it claims " + std::to_string(length) + " bytes");
  if (sizeof(uint32_t) + length > available) return std::nullopt;
  start_ += sizeof(uint32_t) + length;
  return in.take(length);
}

}  // namespace xinfer
