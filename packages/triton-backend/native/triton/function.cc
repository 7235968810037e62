#include "function.h"

#include <dlfcn.h>
#include <link.h>

#include <cstring>

#include "api.h"

namespace xinfer::triton {
namespace {

void* open_core() {
  std::string path;
  const auto look = [](dl_phdr_info* library, size_t, void* found) -> int {
    const char* slash = std::strrchr(library->dlpi_name, '/');
    if (std::string_view(slash ? slash + 1 : library->dlpi_name).rfind("libtritonserver", 0) != 0) return 0;
    *static_cast<std::string*>(found) = library->dlpi_name;
    return 1;
  };
  return dl_iterate_phdr(look, &path) ? dlopen(path.c_str(), RTLD_NOW | RTLD_NOLOAD) : RTLD_DEFAULT;
}

/** Triton's eight codes, in the order of their numbers. */
constexpr Code triton_codes[] = {Code::unknown,     Code::internal,      Code::not_found,      Code::invalid_argument,
                                 Code::unavailable, Code::unimplemented, Code::already_exists, Code::cancelled};

/** A code that Triton lacks becomes the nearest one that it has, and its name leads the message. */
constexpr struct {
  Code code, nearest;
  const char* name;
} missing_codes[] = {
    {Code::deadline_exceeded, Code::internal, "DEADLINE_EXCEEDED"},
    {Code::permission_denied, Code::invalid_argument, "PERMISSION_DENIED"},
    {Code::resource_exhausted, Code::unavailable, "RESOURCE_EXHAUSTED"},
    {Code::failed_precondition, Code::invalid_argument, "FAILED_PRECONDITION"},
    {Code::aborted, Code::internal, "ABORTED"},
    {Code::out_of_range, Code::invalid_argument, "OUT_OF_RANGE"},
    {Code::data_loss, Code::internal, "DATA_LOSS"},
    {Code::unauthenticated, Code::invalid_argument, "UNAUTHENTICATED"},
};

}  // namespace

void* find_function(const char* name) {
  static void* const core = open_core();
  return dlsym(core, name);
}

Failure to_failure(Error* error) {
  const size_t number = error_code(error);
  return Failure(number < std::size(triton_codes) ? triton_codes[number] : Code::unknown, error_message(error));
}

Error* to_error(const Outcome& outcome) {
  if (!outcome) return nullptr;
  Failure failure = *outcome;
  for (const auto& [code, nearest, name] : missing_codes) {
    if (code == outcome->code) failure = Failure(nearest, name + (": " + outcome->message));
  }
  uint32_t number = std::size(triton_codes) - 1;
  while (number > 0 && triton_codes[number] != failure.code) number--;
  return error_new(number, failure.what());
}

void throw_if(Error* error) {
  if (error) throw to_failure(OwnedError(error).get());
}

}  // namespace xinfer::triton
