#include "baton/lm/models/config.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "baton/lm/text/json_file.h"

namespace baton::lm {

using ::nlohmann::json;

Config::Config(json object) : object_(std::move(object)) {}

const json& Config::Raw(std::string_view key) const { return internal::Field(object_, key); }

template <typename T>
T Config::Take(std::string_view key, T absent, bool valid, std::string_view requirement) {
  if (!valid && !Raw(key).is_null()) Refuse(key, absl::StrCat("it must be ", requirement));
  const T value = valid ? Raw(key).get<T>() : absent;
  shared_->values[absl::StrCat(path_, key)] = json(value).dump();
  return value;
}

int64_t Config::Size(std::string_view key, int64_t absent, int64_t most) {
  const json& value = Raw(key);
  return Take(key, absent, value.is_number_integer() && value >= 1 && value <= most,
              absl::StrCat("a whole number from 1 to ", most));
}

double Config::Fraction(std::string_view key, double absent) {
  const json& value = Raw(key);
  return Take(key, absent, value.is_number() && value >= 0 && value < 1,
              "a number from 0 to below 1");
}

double Config::Positive(std::string_view key, double absent) {
  return Take(key, absent, Raw(key).is_number() && Raw(key) > 0, "a number above 0");
}

bool Config::Flag(std::string_view key, bool absent) {
  // To `transformers` a null flag is false, whatever its default.
  return Take(key, absent && !Has(key), Raw(key).is_boolean(), "true or false");
}

void Config::Expect(std::string_view key, std::initializer_list<json> implemented) {
  if (!Has(key) || std::ranges::find(implemented, Raw(key)) != implemented.end()) return;
  Refuse(key, absl::StrCat("this model implements only ", internal::Quote(*implemented.begin())));
}

void Config::Refuse(std::string_view key, std::string_view why) {
  shared_->status.Update(absl::InvalidArgumentError(absl::StrCat(
      path_, key, " is ", Has(key) ? internal::Quote(Raw(key)) : "absent", ", but ", why)));
}

Config Config::Section(std::string_view key) {
  if (!Raw(key).is_object() && !Raw(key).is_null()) Refuse(key, "it must be an object");
  Config section(Raw(key).is_object() ? Raw(key) : json::object());
  section.path_ = absl::StrCat(path_, key, ".");
  section.shared_ = shared_;
  return section;
}

}  // namespace baton::lm
