// The Hub's one request, ENDPOINT/ORG/NAME/resolve/REVISION/FILE, with its redirects, retries and
// refusals. The token goes only to the endpoint's own scheme, host and port. No error quotes the
// token or anything that the server wrote.
//
//   ABSL_ASSIGN_OR_RETURN(HubClient client, HubClient::Create(settings, "openai-community/gpt2"));
//   ABSL_ASSIGN_OR_RETURN(const auto file, client.LookUp("main", "config.json"));
//   if (file) ABSL_RETURN_IF_ERROR(client.Download(*file, blobs / file->etag));
#ifndef BATON_LM_HUB_CLIENT_H_
#define BATON_LM_HUB_CLIENT_H_

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "baton/lm/hub/http.h"
#include "baton/lm/hub/partial_blob.h"
#include "baton/lm/hub/settings.h"

namespace baton::lm::internal {

struct RemoteFile {
  std::string name;
  std::string commit;           // A SHA-1.
  std::string etag;             // A SHA-1 or a SHA-256.
  std::optional<int64_t> size;  // A proxy may hide it.
};

class HubClient {
 public:
  static absl::StatusOr<HubClient> Create(const HubSettings& settings, std::string repository);

  // Returns nothing if the revision has no such file. A caller that can do without the answer
  // passes `in_haste`, for one try of a few seconds.
  absl::StatusOr<std::optional<RemoteFile>> LookUp(const std::string& revision,
                                                   const std::string& file, bool in_haste = false);

  // Continues any earlier download to `destination`, whose lock the caller holds.
  absl::Status Download(const RemoteFile& file, const std::filesystem::path& destination);

 private:
  // The end of a chain of redirects.
  struct Answer {
    HttpResponse response;
    bool from_endpoint = false;
  };

  HubClient(HubSettings settings, std::string repository, std::string origin, std::string token,
            HttpSession session);

  std::string Url(const std::string& revision, const std::string& file) const;

  // Follows redirects until `suffices`, which sees every response, returns true.
  absl::StatusOr<Answer> Follow(HttpRequest request,
                                const std::function<bool(const HttpResponse&)>& suffices = {});

  // The error for an answer that is not a success. It is unavailable if a retry may help.
  absl::Status Refusal(const Answer& answer) const;

  // One try each.
  absl::StatusOr<std::optional<RemoteFile>> Head(const std::string& revision,
                                                 const std::string& file,
                                                 std::chrono::seconds timeout);
  absl::Status GetRest(const RemoteFile& file, PartialBlob& blob,
                       const std::function<void()>& on_progress);

  // Fills `blob`, with retries and a progress bar.
  absl::Status Fill(const RemoteFile& file, PartialBlob& blob);

  // Sleeps before the retry that follows so many failures in a row, or returns false to give up.
  bool WaitToRetry(int failures) const;

  HubSettings settings_;
  std::string repository_;
  std::string origin_;  // The endpoint's.
  std::string token_;
  HttpSession session_;
  std::optional<std::chrono::seconds> retry_after_;  // What the last response asked for.
};

}  // namespace baton::lm::internal

#endif  // BATON_LM_HUB_CLIENT_H_
