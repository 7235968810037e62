#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace xinfer {

/** Finds values in well-formed JSON text, which must outlive it. It reads what Triton and the installer wrote. */
class Json {
 public:
  explicit Json(std::string_view source = {});

  /** An object's member. It is absent if there is none, or if this is no object. */
  Json operator[](std::string_view name) const;
  /** An array's items. */
  std::vector<Json> items() const;
  bool exists() const { return !source_.empty(); }
  bool is_true() const { return source_ == "true"; }
  /** A string's content, or any other value as it is spelled. */
  std::string text() const;

 private:
  /** An array's items, or an object's names and values in turn. */
  std::vector<Json> parts(char opening) const;

  std::string_view source_;
};

}  // namespace xinfer
