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
  std::string endpoint;  // Without a last slash.
  bool offline = false;
  // The longest that a question about a file may take, and that a download may stall.
  std::chrono::seconds lookup_timeout{};
  std::chrono::seconds download_timeout{};
  // The trusted certificates. Empty for libcurl's own.
  std::string certificate_file;
  std::string certificate_folder;
};

HubSettings ReadHubSettings();

// The user's access token, or an empty string. No error quotes it.
absl::StatusOr<std::string> ReadHubToken();

}  // namespace baton::lm::internal

#endif  // BATON_LM_HUB_SETTINGS_H_
