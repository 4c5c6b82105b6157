#include "formats/json_file.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/text.hpp"
#include "formats/text_file.hpp"
#include "strings.hpp"

namespace tilemul::cli {
namespace {

constexpr std::size_t largest_file = std::size_t{64} << 20;
constexpr int deepest_nesting = 64;  // Copying and printing a value recurse.

// The last character of the string or comment that starts at `first`, or else `first`.
std::size_t skip_text(const std::string& text, std::size_t first) {
  if (text.compare(first, 2, "//") == 0) return text.find('\n', first);
  if (text.compare(first, 2, "/*") == 0)
    return std::min(text.find("*/", first + 2), text.size()) + 1;
  if (text[first] != '"') return first;
  std::size_t last = first + 1;
  while (last < text.size() && text[last] != '"') last += text[last] == '\\' ? 2 : 1;
  return last;
}

// `text` ends with a line feed.
void check_nesting(const std::string& text, const std::string& path) {
  int depth = 0;
  for (std::size_t i = 0; i < text.size(); i = skip_text(text, i) + 1) {
    if (text[i] == '[' || text[i] == '{') ++depth;
    if (text[i] == ']' || text[i] == '}') --depth;
    if (depth > deepest_nesting) {
      refuse(path, " is nested more deeply than the limit of ", deepest_nesting, " levels");
    }
  }
}

Json parse(const std::string& text, const std::string& path) try {
  return Json::parse(text, nullptr, /*allow_exceptions=*/true, /*ignore_comments=*/true);
} catch (const Json::exception& error) {
  const std::string message = error.what();  // "[json.exception.kind] words; last read: ..."
  const std::size_t start = message.find("] ") + 2;
  constexpr std::size_t longest = 160;
  refuse(path, " is not JSON: ",
         message.substr(start, std::min(message.find("; last read") - start, longest)));
}

}  // namespace

JsonObject JsonObject::read(const std::string& path) {
  TextFile file(path, largest_file);
  std::string text;
  for (std::string line; file.read_line(line);) {
    text.append(line) += '\n';
    if (text.size() > largest_file) {
      refuse(path, " is larger than the limit of ", format_bytes(largest_file), " for JSON");
    }
  }
  check_nesting(text, path);
  auto value = std::make_shared<const Json>(parse(text, path));
  if (!value->is_object()) refuse(path, " holds a JSON ", value->type_name(), ", not an object");
  return {std::move(value), path + ": "};
}

const Json* JsonObject::find(const std::string& key) const {
  const auto member = value_->find(key);
  return member == value_->end() || member->is_null() ? nullptr : &*member;
}

bool JsonObject::has(const std::string& key) const { return find(key) != nullptr; }

std::vector<std::string> JsonObject::keys() const {
  std::vector<std::string> names;
  for (const auto& member : value_->items()) names.push_back(member.key());
  return names;
}

void JsonObject::refuse_member(const std::string& key, const std::string& cure) const {
  const Json* member = find(key);
  const std::string value = member == nullptr     ? "missing"
                            : member->is_string() ? quote(member->get<std::string>())
                                                  : quote(member->dump());
  refuse(place_, printable(key), " is ", value, "; ", cure);
}

std::string JsonObject::text(const std::string& key,
                             const std::optional<std::string>& fallback) const {
  const Json* member = find(key);
  if (member == nullptr && fallback) return *fallback;
  if (member == nullptr || !member->is_string()) refuse_member(key, "it must be a string");
  return member->get<std::string>();
}

bool JsonObject::flag(const std::string& key, bool fallback) const {
  const Json* member = find(key);
  if (member != nullptr && !member->is_boolean()) refuse_member(key, "it must be true or false");
  return member != nullptr ? member->get<bool>() : fallback;
}

double JsonObject::number(const std::string& key, std::optional<double> fallback) const {
  const Json* member = find(key);
  if (member == nullptr && fallback) return *fallback;
  if (member == nullptr || !member->is_number() || member->get<double>() < 0) {
    refuse_member(key, "it must be a number from 0");
  }
  return member->get<double>();
}

std::int64_t JsonObject::integer(const std::string& key, std::int64_t least, std::int64_t most,
                                 std::optional<std::int64_t> fallback) const {
  const Json* member = find(key);
  if (member == nullptr && fallback) return *fallback;
  const bool whole = member != nullptr && member->is_number_integer();
  const std::int64_t value = whole ? member->get<std::int64_t>() : least - 1;
  if (value < least || value > most) {
    refuse_member(key, concat("it must be a whole number from ", least, " to ", most));
  }
  return value;
}

JsonObject JsonObject::object(const std::string& key) const {
  static const Json empty = Json::object();
  const Json* member = find(key);
  if (member != nullptr && !member->is_object()) refuse_member(key, "it must be an object");
  return {{value_, member != nullptr ? member : &empty}, place_ + printable(key) + "."};
}

std::vector<JsonObject> JsonObject::objects(const std::string& key) const {
  std::vector<JsonObject> elements;
  if (!has(key)) return elements;
  for (const Json& element : *find(key)) {
    if (!find(key)->is_array() || !element.is_object()) {
      refuse_member(key, "it must be a list of objects");
    }
    elements.push_back({{value_, &element}, concat(place_, key, "[", elements.size(), "].")});
  }
  return elements;
}

std::vector<std::int64_t> JsonObject::integers(const std::string& key) const {
  std::vector<std::int64_t> elements;
  if (!has(key)) return elements;
  for (const Json& element : *find(key)) {
    if (!element.is_number_integer()) refuse_member(key, "it must be a list of whole numbers");
    elements.push_back(element.get<std::int64_t>());
  }
  return elements;
}

}  // namespace tilemul::cli
