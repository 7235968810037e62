// Converts between the channel's values and Triton's.
#pragma once

#include <vector>

#include "../channel/frame_writer.h"
#include "../channel/messages.h"
#include "api.h"

namespace xinfer::triton {

/** Triton takes text up to the first NUL, so text that holds one is refused and not cut short. */
std::string c_text(std::string_view text);
/** The JSON of a message that is only lent. */
std::string json_of(Message* message);
/** A version as a caller names it. Empty means the latest. */
int64_t parse_version(std::string_view version);
/** Throws if the model is not being served. */
bool is_decoupled(Server* server, const std::string& model, int64_t version);
/** Never throws. */
void log(LogLevel level, const std::string& model, uint64_t version, std::string_view message);

/** Calls a function that creates a message through its last argument, and gives its JSON. */
template <class Callee, class... Arguments>
std::string get_json(const Callee& function, Arguments... arguments) {
  return json_of(OwnedMessage(get<Message*>(function, arguments...)).get());
}

void write_parameters(FrameWriter& frame, Request* request);
void write_parameters(FrameWriter& frame, CallResponse* response);
void set_parameters(Response* response, const Parameters& parameters);
void set_parameters(CallRequest* request, const Parameters& parameters);

/** A model's load parameters or a metric's labels: text, or bytes that must outlive the list. */
class ParameterList {
 public:
  void add(std::string_view name, const Value& value);
  Parameter* const* data() const { return pointers_.data(); }
  size_t size() const { return pointers_.size(); }

 private:
  std::vector<OwnedParameter> owned_;
  std::vector<Parameter*> pointers_;
};

}  // namespace xinfer::triton
