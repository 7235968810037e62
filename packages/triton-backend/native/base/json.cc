#include "json.h"

#include <charconv>

namespace xinfer {

Json::Json(std::string_view source) {
  constexpr std::string_view blanks = " \t\r\n";
  const size_t first = source.find_first_not_of(blanks);
  if (first != std::string_view::npos) source_ = source.substr(first, source.find_last_not_of(blanks) + 1 - first);
}

std::vector<Json> Json::parts(char opening) const {
  std::vector<Json> found;
  if (!exists() || source_[0] != opening) return found;
  int depth = 0;
  bool in_string = false;
  for (size_t start = 1, at = 1; at < source_.size(); at++) {
    const char next = source_[at];
    if (in_string) {
      if (next == '\\') at++;
      in_string = next != '"';
    } else if (depth == 0 && (next == ',' || next == ':' || at + 1 == source_.size())) {
      if (const Json part(source_.substr(start, at - start)); part.exists()) found.push_back(part);
      start = at + 1;
    } else {
      in_string = next == '"';
      depth += (next == '{' || next == '[') - (next == '}' || next == ']');
    }
  }
  return found;
}

Json Json::operator[](std::string_view name) const {
  const std::vector<Json> members = parts('{');
  for (size_t at = 0; at + 1 < members.size(); at += 2) {
    if (members[at].text() == name) return members[at + 1];
  }
  return Json();
}

std::vector<Json> Json::items() const { return parts('['); }

std::string Json::text() const {
  if (source_.size() < 2 || source_[0] != '"') return std::string(source_);
  constexpr std::string_view letters = "bfnrt", controls = "\b\f\n\r\t";
  std::string content;
  for (size_t at = 1; at + 1 < source_.size(); at++) {
    if (source_[at] != '\\') {
      content += source_[at];
    } else if (source_[++at] == 'u' && at + 4 < source_.size()) {
      // Both writers use this form only for control characters.
      unsigned char control = 0;
      std::from_chars(&source_[at + 1], &source_[at + 4] + 1, control, 16);
      content += static_cast<char>(control);
      at += 4;
    } else {
      const size_t letter = letters.find(source_[at]);
      content += letter == std::string_view::npos ? source_[at] : controls[letter];
    }
  }
  return content;
}

}  // namespace xinfer
