// huggingface_hub's environment variables, which docs/hub.md lists.
//
//   const HubSettings settings = ReadHubSettings();
//   ABSL_ASSIGN_OR_RETURN(const std::string token, ReadHubToken());
#ifndef BATON_LM_HUB_SETTINGS_H_
#define BATON_LM_HUB_SETTINGS_H_

#include <chrono>
#include <filesystem>
#include <string>

#include "absl/status/statusor.h"

namespace baton::lm::internal {

struct HubSettings {
  std::filesystem::path cache;
  std::string endpoint;  // The Hub's URL, without a trailing slash.
  bool offline = false;
  // How long a HEAD request for a file may take, and how long a download may stall.
  std::chrono::seconds lookup_timeout{};
  std::chrono::seconds download_timeout{};
  // Where the trusted certificates are. Empty for libcurl's defaults.
  std::string certificate_file;
  std::string certificate_folder;
};

HubSettings ReadHubSettings();

// Returns the user's access token, or an empty string if there is none. No error quotes the token.
absl::StatusOr<std::string> ReadHubToken();

}  // namespace baton::lm::internal

#endif  // BATON_LM_HUB_SETTINGS_H_
