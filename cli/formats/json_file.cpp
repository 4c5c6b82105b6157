#include "formats/json_file.hpp"

#include <nlohmann/json.hpp>

#include "core/text.hpp"
#include "formats/text_file.hpp"
#include "strings.hpp"

namespace tilemul::cli {
namespace {

constexpr std::size_t largest_file = std::size_t{64} << 20;
constexpr int deepest_nesting = 64;  // Copying and printing a value recurse.

void check_nesting(const std::string& text, const std::string& path) {
  int depth = 0;
  bool in_string = false;
  for (const char* c = text.data(); c < text.data() + text.size(); ++c) {
    if (*c == '"') in_string = !in_string;
    if (*c == '\\') {
      ++c;
    } else if (!in_string) {
      if (*c == '[' || *c == '{') ++depth;
      if (*c == ']' || *c == '}') --depth;
    }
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
