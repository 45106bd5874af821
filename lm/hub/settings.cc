#include "baton/lm/hub/settings.h"

#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <initializer_list>
#include <string_view>
#include <system_error>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "baton/base/command_line.h"
#include "baton/base/files.h"

namespace baton::lm::internal {
namespace {

namespace fs = std::filesystem;

using Names = std::initializer_list<const char*>;

// The value of the first of these variables that is not empty.
std::string Variable(Names names, std::string_view otherwise = "") {
  for (const char* name : names) {
    const char* value = std::getenv(name);
    if (value != nullptr && *value != '\0') return value;
  }
  return std::string(otherwise);
}

bool IsOn(Names names) {
  const std::string value = absl::AsciiStrToLower(Variable(names));
  return value == "1" || value == "on" || value == "yes" || value == "true";
}

std::chrono::seconds Timeout(const char* name, int64_t otherwise) {
  constexpr int64_t kDay = 86400;  // libcurl refuses timeouts of more than a few weeks.
  int64_t seconds = 0;
  if (!absl::SimpleAtoi(Variable({name}), &seconds) || seconds <= 0) seconds = otherwise;
  return std::chrono::seconds(std::min(seconds, kDay));
}

std::string UserHome() {
  if (std::string home = Variable({"HOME"}); !home.empty()) return home;
  const passwd* user = getpwuid(getuid());
  return user != nullptr ? user->pw_dir : "/";
}

fs::path PathVariable(Names names, const fs::path& otherwise) {
  const std::string value = Variable(names);
  if (value == "~" || value.starts_with("~/")) return UserHome() + value.substr(1);
  return value.empty() ? otherwise : base::CallerPath(value);
}

fs::path HubHome() {
  const fs::path caches = PathVariable({"XDG_CACHE_HOME"}, fs::path(UserHome()) / ".cache");
  return PathVariable({"HF_HOME"}, caches / "huggingface");
}

}  // namespace

HubSettings ReadHubSettings() {
  std::string endpoint = Variable({"HF_ENDPOINT"}, "https://huggingface.co");
  while (endpoint.ends_with('/')) endpoint.pop_back();
  return {
      .cache = PathVariable({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, HubHome() / "hub"),
      .endpoint = endpoint,
      .offline = IsOn({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"}),
      .lookup_timeout = Timeout("HF_HUB_ETAG_TIMEOUT", 10),
      .download_timeout = Timeout("HF_HUB_DOWNLOAD_TIMEOUT", 30),
      .certificate_file = PathVariable({"SSL_CERT_FILE", "CURL_CA_BUNDLE"}, {}).string(),
      .certificate_folder = PathVariable({"SSL_CERT_DIR"}, {}).string(),
  };
}

absl::StatusOr<std::string> ReadHubToken() {
  if (IsOn({"HF_HUB_DISABLE_IMPLICIT_TOKEN"})) return "";
  std::string source = "HF_TOKEN";
  std::string text = Variable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"});
  const fs::path file = PathVariable({"HF_TOKEN_PATH"}, HubHome() / "token");
  if (std::error_code error; absl::StripAsciiWhitespace(text).empty() && fs::exists(file, error)) {
    source = file.string();
    ABSL_ASSIGN_OR_RETURN(text, base::ReadFile(file));
  }
  const std::string_view token =
      absl::StripAsciiWhitespace(absl::StripPrefix(text, "\xEF\xBB\xBF"));
  // A line break would start another header.
  if (!std::ranges::all_of(token, absl::ascii_isgraph)) {
    return absl::InvalidArgumentError(source + " must hold only an access token, in ASCII");
  }
  return std::string(token);
}

}  // namespace baton::lm::internal
