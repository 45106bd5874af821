#include "baton/lm/text/json_file.h"

#include <algorithm>
#include <exception>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "baton/base/files.h"
#include "baton/lm/text/utf8.h"

namespace baton::lm::internal {
namespace {

using ::nlohmann::json;

bool IsDeeperThan(const json& value, int depth) {
  if (depth < 0) return true;
  return value.is_structured() && std::any_of(value.begin(), value.end(), [&](const json& part) {
           return IsDeeperThan(part, depth - 1);
         });
}

}  // namespace

absl::StatusOr<json> ReadJsonObject(const std::filesystem::path& path) {
  ABSL_ASSIGN_OR_RETURN(const std::string text, baton::base::ReadFile(path));
  return ParseJsonObject(text, path);
}

absl::StatusOr<json> ParseJsonObject(std::string_view text, const std::filesystem::path& path) {
  const auto refuse = [&](std::string_view why) {
    return absl::InvalidArgumentError(absl::StrCat(path.string(), " ", why));
  };
  if (text.starts_with("version https://git-lfs")) {
    return refuse("is a Git LFS pointer: run `git lfs pull`");
  }
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) {
    return refuse("is UTF-16: save it as UTF-8");
  }
  try {
    // Copying and printing a value recurse, though parsing and destroying it do not. The parser's
    // callback could stop sooner, but it makes a long list of objects take quadratic time.
    json value = json::parse(text);
    if (IsDeeperThan(value, 100)) {
      return refuse("is not valid JSON: it is nested more than 100 deep");
    }
    if (!value.is_object()) return refuse("does not hold a JSON object");
    return value;
  } catch (const std::exception& error) {
    std::string_view why = error.what();
    if (why.starts_with("[json")) why.remove_prefix(why.find(' ') + 1);
    return refuse(absl::StrCat("is not valid JSON: ", Printable(why.substr(0, 200))));
  }
}

const json& Field(const json& object, std::string_view key) {
  static const json kNull;
  const auto found = object.find(key);
  return found == object.end() ? kNull : *found;
}

std::string Quote(const json& value) {
  constexpr size_t kLongest = 60;
  const std::string text =
      value.dump(-1, ' ', /*ensure_ascii=*/true, json::error_handler_t::replace);
  return text.size() <= kLongest ? text : text.substr(0, kLongest) + "...";
}

}  // namespace baton::lm::internal
