// A client for the one URL of the Hub that Baton needs, ENDPOINT/ORG/NAME/resolve/REVISION/FILE. It
// follows redirects, retries, and explains refusals. The access token is sent only to the
// endpoint's own scheme, host and port. No error quotes the token or anything that the server
// wrote.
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
  std::optional<int64_t> size;  // In bytes. Absent if a proxy hides it.
};

class HubClient {
 public:
  static absl::StatusOr<HubClient> Create(const HubSettings& settings, std::string repository);

  // Returns the commit, hash and size of `file`, or nothing if `revision` has no such file. A
  // caller that can do without the answer sets `in_haste`, for one try of a few seconds.
  absl::StatusOr<std::optional<RemoteFile>> LookUp(const std::string& revision,
                                                   const std::string& file, bool in_haste = false);

  // Downloads `file` to `destination`, continuing any earlier partial download. The caller must
  // hold the blob's lock. A wrong hash earns one fresh download, and a second gives `DataLoss`.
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

  // Returns the error for an answer that is not a success. Its code is `Unavailable` if a retry may
  // help.
  absl::Status Refusal(const Answer& answer) const;

  // `Head` and `GetRest` make one attempt each, with no retry.
  absl::StatusOr<std::optional<RemoteFile>> Head(const std::string& revision,
                                                 const std::string& file,
                                                 std::chrono::seconds timeout);
  absl::Status GetRest(const RemoteFile& file, PartialBlob& blob,
                       const std::function<void()>& on_progress);

  // Fills `blob`, with retries and a progress bar.
  absl::Status Fill(const RemoteFile& file, PartialBlob& blob);

  // Sleeps before the retry that follows `failures` failures in a row, or returns false to give up.
  bool WaitToRetry(int failures) const;

  HubSettings settings_;
  std::string repository_;
  std::string origin_;  // The endpoint's scheme, host and port.
  std::string token_;
  HttpSession session_;
  std::optional<std::chrono::seconds> retry_after_;  // The last response's Retry-After header.
};

}  // namespace baton::lm::internal

#endif  // BATON_LM_HUB_CLIENT_H_
