// Triton's functions are looked up in the running server, never linked. Its library has another name in Python wheels,
// and an older server lacks some functions, which must fail only the call that needs one.
#pragma once

#include <memory>

#include "../base/failure.h"

namespace xinfer::triton {

struct Error;

/** Null if this Triton has no such function. */
void* find_function(const char* name);
/** Copies an error that is only lent. */
Failure to_failure(Error* error);
/** The caller owns the result, which is null for success. */
Error* to_error(const Outcome& outcome);
/** Takes over `error`, and throws it unless it is null. */
void throw_if(Error* error);

/** A function of Triton's that returns `Result`. */
template <class Result, class... Arguments>
class Returning {
 public:
  explicit Returning(const char* name) : name_(name), function_(reinterpret_cast<Pointer>(find_function(name))) {}

  bool exists() const { return function_ != nullptr; }
  Result operator()(Arguments... arguments) const {
    if (!exists()) throw Failure(Code::unimplemented, std::string("this Triton is too old: it lacks ") + name_);
    return function_(arguments...);
  }

 private:
  using Pointer = Result (*)(Arguments...);
  const char* name_;
  Pointer function_;
};

/** A function of Triton's that returns an error, which is thrown. */
template <class... Arguments>
struct Function : Returning<Error*, Arguments...> {
  using Base = Returning<Error*, Arguments...>;
  using Base::Base;
  void operator()(Arguments... arguments) const { throw_if(Base::operator()(arguments...)); }
};

/** Calls a function that has its result as the last argument. */
template <class Result, class Callee, class... Arguments>
Result get(const Callee& function, Arguments... arguments) {
  Result result{};
  function(arguments..., &result);
  return result;
}

template <const auto& destroy>
struct Deleter {
  template <class Object>
  void operator()(Object* object) const {
    attempt([&] { destroy(object); });
  }
};

/** Owns one of Triton's objects, and gives it to `destroy` in the end. */
template <class Object, const auto& destroy>
using Owned = std::unique_ptr<Object, Deleter<destroy>>;

}  // namespace xinfer::triton
