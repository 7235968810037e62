#include "values.h"

#include <charconv>

namespace xinfer::triton {
namespace {

template <class Holder, class Count, class Read>
void write_each(FrameWriter& frame, Holder* holder, const Count& count_parameters, const Read& read_parameter) {
  const auto count = get<uint32_t>(count_parameters, holder);
  frame.u32(count);
  for (uint32_t index = 0; index < count; index++) {
    Text name;
    ParameterType type;
    const void* value;
    read_parameter(holder, index, &name, &type, &value);
    frame.text(name);
    switch (type) {
      case ParameterType::text: frame.tag(Tag::text).text(static_cast<Text>(value)); break;
      case ParameterType::integer: frame.tag(Tag::integer).i64(*static_cast<const int64_t*>(value)); break;
      case ParameterType::real: frame.tag(Tag::real).f64(*static_cast<const double*>(value)); break;
      case ParameterType::boolean: frame.tag(*static_cast<const bool*>(value) ? Tag::yes : Tag::no); break;
      default: throw Failure(Code::unimplemented, "parameter " + quote(name) + " has a type that a model cannot read");
    }
  }
}

template <class Holder>
struct Setters {
  const Function<Holder*, Text, Text>& text;
  const Function<Holder*, Text, int64_t>& integer;
  const Function<Holder*, Text, bool>& boolean;
  const Function<Holder*, Text, double>& real;
};

template <class Holder>
void set_one(Holder* holder, Text name, const Value& value, const Setters<Holder>& set) {
  switch (value.tag) {
    case Tag::absent: return;
    case Tag::no:
    case Tag::yes: return set.boolean(holder, name, value.tag == Tag::yes);
    case Tag::natural:
      if (value.bits > INT64_MAX) throw Failure(Code::invalid_argument, "it is above 2^63 - 1; send it as a string");
      [[fallthrough]];
    case Tag::integer: return set.integer(holder, name, static_cast<int64_t>(value.bits));
    case Tag::real: return set.real(holder, name, value.real);
    case Tag::text: return set.text(holder, name, c_text(value.text).c_str());
    case Tag::bytes: throw Failure(Code::invalid_argument, "it holds bytes; send them in a tensor");
  }
}

template <class Holder>
void set_each(Holder* holder, const Parameters& parameters, const Setters<Holder>& set) {
  for (const auto& parameter : parameters) {
    const Outcome failure = attempt([&] { set_one(holder, c_text(parameter.name).c_str(), parameter.value, set); });
    if (!failure) continue;
    throw Failure(failure->code, "Triton cannot carry parameter " + quote(parameter.name) + ": " + failure->message);
  }
}

}  // namespace

std::string c_text(std::string_view text) {
  const size_t nul = text.find('\0');
  if (nul == std::string_view::npos) return std::string(text);
  const std::string before = quote(text.substr(0, std::min<size_t>(nul, 100)));
  throw Failure(Code::invalid_argument, "the text that starts with " + before + " holds a NUL character");
}

std::string json_of(Message* message) {
  Text text;
  size_t size;
  message_json(message, &text, &size);
  return std::string(text, size);
}

int64_t parse_version(std::string_view version) {
  if (version.empty()) return latest_version;
  int64_t number = -1;
  const char* end = version.data() + version.size();
  if (std::from_chars(version.data(), end, number).ptr == end && number >= 0) return number;
  throw Failure(Code::invalid_argument, "a model's version is a whole number, but got " + quote(version));
}

bool is_decoupled(Server* server, const std::string& model, int64_t version) {
  uint32_t flags = 0;
  served_transactions(server, model.c_str(), version, &flags, nullptr);
  return flags & decoupled_transactions;
}

void log(LogLevel level, const std::string& model, uint64_t version, std::string_view message) {
  attempt([&] {
    if (!log_is_enabled(level)) return;
    // Triton starts a line with "file:line]", which here reads "model:version]".
    log_message(level, model.c_str(), static_cast<int>(version), std::string(message).c_str());
  });
}

void write_parameters(FrameWriter& frame, Request* request) {
  write_each(frame, request, request_parameter_count, request_parameter);
}

void write_parameters(FrameWriter& frame, CallResponse* response) {
  write_each(frame, response, reply_parameter_count, reply_parameter);
}

void set_parameters(Response* response, const Parameters& parameters) {
  set_each(response, parameters, {response_set_text, response_set_integer, response_set_boolean, response_set_real});
}

void set_parameters(CallRequest* request, const Parameters& parameters) {
  set_each(request, parameters, {call_set_text, call_set_integer, call_set_boolean, call_set_real});
}

void ParameterList::add(std::string_view name, const Value& value) {
  const std::string key = c_text(name);
  OwnedParameter added;
  if (value.tag == Tag::text) added.reset(parameter_new(key.c_str(), ParameterType::text, c_text(value.text).c_str()));
  if (value.tag == Tag::bytes) added.reset(parameter_of_bytes(key.c_str(), value.text.data(), value.text.size()));
  if (!added) throw Failure(Code::invalid_argument, "parameter " + quote(name) + " must be text or bytes");
  pointers_.push_back(owned_.emplace_back(std::move(added)).get());
}

}  // namespace xinfer::triton
