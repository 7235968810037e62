#pragma once

#include <cerrno>
#include <cstdint>
#include <exception>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>

namespace xinfer {

/** gRPC's status numbers, which the channel uses. */
enum class Code : uint8_t {
  ok, cancelled, unknown, invalid_argument, deadline_exceeded, not_found, already_exists, permission_denied,
  resource_exhausted, failed_precondition, aborted, out_of_range, unimplemented, internal, unavailable, data_loss,
  unauthenticated,
};

/** The one exception that the backend throws. None is let out into Triton. */
struct Failure : std::exception {
  Code code;
  std::string message;

  Failure(Code code, std::string message) : code(code), message(std::move(message)) {}
  const char* what() const noexcept override { return message.c_str(); }
};

/** Empty for success. */
using Outcome = std::optional<Failure>;

/** Runs `work`, and gives what it threw. */
template <class Work>
Outcome attempt(Work&& work) {
  try {
    work();
    return std::nullopt;
  } catch (const Failure& failure) {
    return failure;
  } catch (const std::exception& error) {
    return Failure(Code::internal, error.what());
  }
}

inline Failure system_failure(const std::string& what, int number = errno) {
  return Failure(Code::internal, what + ": " + std::generic_category().message(number));
}

inline std::string quote(std::string_view text) { return "'" + std::string(text) + "'"; }

}  // namespace xinfer
