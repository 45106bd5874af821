#include "baton/lm/hub/client.h"

#include <algorithm>
#include <string_view>
#include <thread>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "baton/lm/hub/names.h"
#include "baton/loop/progress.h"

namespace baton::lm::internal {
namespace {

constexpr int kTries = 5;
constexpr int kMostRedirects = 10;
constexpr std::chrono::milliseconds kFirstWait{250};  // Doubles with each failure.
constexpr std::chrono::seconds kLongestWait{60};
constexpr std::chrono::seconds kHastyTimeout{3};
constexpr int64_t kMebibyte = 1 << 20;
constexpr int64_t kLargestUnsized = 1024 * kMebibyte;

// The hash in an ETag header: "HASH" or W/"HASH".
std::string EtagHash(std::string_view etag) {
  etag = absl::StripPrefix(absl::StripPrefix(etag, "W/"), "\"");
  return absl::AsciiStrToLower(absl::StripSuffix(etag, "\""));
}

std::optional<int64_t> ParseSize(std::string_view text) {
  int64_t size = 0;
  return absl::SimpleAtoi(text, &size) && size >= 0 ? std::optional(size) : std::nullopt;
}

absl::Status NotAHub(std::string_view fault) {
  return absl::FailedPreconditionError(
      absl::StrCat("the server ", fault, ". Check HF_ENDPOINT and any proxy"));
}

}  // namespace

HubClient::HubClient(HubSettings settings, std::string repository, std::string origin,
                     std::string token, HttpSession session)
    : settings_(std::move(settings)),
      repository_(std::move(repository)),
      origin_(std::move(origin)),
      token_(std::move(token)),
      session_(std::move(session)) {}

absl::StatusOr<HubClient> HubClient::Create(const HubSettings& settings, std::string repository) {
  ABSL_ASSIGN_OR_RETURN(HttpSession session, HttpSession::Create(settings.certificate_file,
                                                                 settings.certificate_folder));
  const std::optional<std::string> origin = UrlOrigin(settings.endpoint);
  if (!origin) {
    return absl::InvalidArgumentError("HF_ENDPOINT must be a URL such as https://huggingface.co");
  }
  ABSL_ASSIGN_OR_RETURN(std::string token, ReadHubToken());
  return HubClient(settings, std::move(repository), *origin, std::move(token), std::move(session));
}

std::string HubClient::Url(const std::string& revision, const std::string& file) const {
  std::string url =
      absl::StrCat(settings_.endpoint, "/", repository_, "/resolve/", UrlEscape(revision));
  for (const std::string_view part : absl::StrSplit(file, '/')) {
    absl::StrAppend(&url, "/", UrlEscape(part));
  }
  return url;
}

absl::StatusOr<HubClient::Answer> HubClient::Follow(
    HttpRequest request, const std::function<bool(const HttpResponse&)>& suffices) {
  retry_after_.reset();
  request.headers.emplace_back("Accept-Encoding: identity");  // Keeps sizes and ranges exact.
  for (int redirects = 0; redirects <= kMostRedirects; ++redirects) {
    const std::optional<std::string> origin = UrlOrigin(request.url);
    if (!origin) return NotAHub("redirects to something other than HTTP");
    if (origin_.starts_with("https:") && !origin->starts_with("https:")) {
      return NotAHub("redirects from HTTPS to HTTP");
    }
    const bool to_endpoint = *origin == origin_;
    HttpRequest hop = request;
    if (to_endpoint && !token_.empty()) hop.headers.push_back("Authorization: Bearer " + token_);
    ABSL_ASSIGN_OR_RETURN(HttpResponse response, session_.Send(hop));
    if ((suffices && suffices(response)) || response.redirect.empty()) {
      retry_after_ = response.retry_after;
      return Answer{std::move(response), to_endpoint};
    }
    request.url = response.redirect;
  }
  return NotAHub("redirects without end");
}

absl::Status HubClient::Refusal(const Answer& answer) const {
  const int64_t code = answer.response.code;
  const std::string_view reason = answer.response.Header("x-error-code");
  if (code == 429 || code == 408 || code >= 500) {
    std::string message = absl::StrCat("HTTP ", code, code == 429 ? ", too many requests" : "");
    if (retry_after_ > kLongestWait) {
      absl::StrAppend(&message, "; it asks for a wait of ", retry_after_->count(), " s");
    }
    return absl::UnavailableError(message);
  }
  if (!answer.from_endpoint) {
    return NotAHub(absl::StrCat("redirects to another, which answers HTTP ", code));
  }
  if (reason == "GatedRepo") {
    return absl::PermissionDeniedError(
        absl::StrCat("the model is gated. Ask for access at https://huggingface.co/", repository_,
                     ", and set HF_TOKEN to a token of that account"));
  }
  if (reason == "RevisionNotFound") {
    return absl::FailedPreconditionError(
        "the model has no such revision. After the @, name a branch, a tag or a commit");
  }
  // To a stranger, the Hub answers 401 for both a missing and a private repository.
  if (reason == "RepoNotFound" || (code == 401 && token_.empty())) {
    return absl::NotFoundError(
        "the Hub has no such model. Check the name, and if the model is private, set HF_TOKEN to "
        "a token that may read it");
  }
  if (code == 401) {
    return absl::UnauthenticatedError(
        "the Hub refuses the token. Set HF_TOKEN to a valid one, from "
        "https://huggingface.co/settings/tokens");
  }
  if (code == 403) {
    return absl::PermissionDeniedError(
        "access is forbidden (HTTP 403). Check the name, and that HF_TOKEN may read the model");
  }
  return NotAHub(absl::StrCat("answers HTTP ", code));
}

bool HubClient::WaitToRetry(int failures) const {
  if (failures >= kTries || retry_after_ > kLongestWait) return false;
  if (retry_after_ > std::chrono::seconds(2)) {
    loop::PrintLine(absl::StrCat("the Hub is busy: waiting ", retry_after_->count(), " s"));
  }
  std::this_thread::sleep_for(retry_after_ ? *retry_after_ : kFirstWait * (1 << failures) / 2);
  return true;
}

absl::StatusOr<std::optional<RemoteFile>> HubClient::Head(const std::string& revision,
                                                          const std::string& file,
                                                          std::chrono::seconds timeout) {
  // The Hub describes a large file in its redirect. The store that it redirects to has other ETags.
  RemoteFile remote;
  remote.name = file;
  const auto note = [&](const HttpResponse& response) {
    if (remote.commit.empty()) remote.commit = response.Header("x-repo-commit");
    if (remote.etag.empty()) remote.etag = EtagHash(response.Header("x-linked-etag"));
    if (!remote.size) remote.size = ParseSize(response.Header("x-linked-size"));
    return !remote.commit.empty() && !remote.etag.empty() && remote.size;
  };
  ABSL_ASSIGN_OR_RETURN(
      const Answer answer,
      Follow({.url = Url(revision, file), .headers = {}, .timeout = timeout, .receive = {}}, note));
  const HttpResponse& response = answer.response;
  const std::string_view reason = response.Header("x-error-code");
  if (response.code == 404 && remote.etag.empty() &&
      (reason.empty() || reason == "EntryNotFound")) {
    return std::nullopt;
  }
  if (response.redirect.empty()) {
    if (!response.ok()) return Refusal(answer);
    if (remote.etag.empty()) remote.etag = EtagHash(response.Header("etag"));
    if (!remote.size) remote.size = ParseSize(response.Header("content-length"));
  }
  if (!IsSha1(remote.commit)) return NotAHub("names no commit for " + file);
  if (IsSha1(revision) && remote.commit != revision) {
    return NotAHub(absl::StrCat("offers ", file, " of another commit"));
  }
  if (!IsSha1(remote.etag) && !IsSha256(remote.etag)) return NotAHub("gives no hash for " + file);
  return remote;
}

absl::StatusOr<std::optional<RemoteFile>> HubClient::LookUp(const std::string& revision,
                                                            const std::string& file,
                                                            bool in_haste) {
  const std::chrono::seconds timeout =
      in_haste ? std::min(kHastyTimeout, settings_.lookup_timeout) : settings_.lookup_timeout;
  for (int failures = 1;; ++failures) {
    absl::StatusOr<std::optional<RemoteFile>> remote = Head(revision, file, timeout);
    if (!absl::IsUnavailable(remote.status())) return remote;
    if (in_haste || !WaitToRetry(failures)) {
      return absl::UnavailableError(
          absl::StrCat(origin_, " is unavailable (", remote.status().message(), ")",
                       in_haste ? "" : ". Check the network and HF_ENDPOINT, or try again later"));
    }
  }
}

absl::Status HubClient::GetRest(const RemoteFile& file, PartialBlob& blob,
                                const std::function<void()>& on_progress) {
  const auto start_over = [&]() -> absl::Status {
    ABSL_RETURN_IF_ERROR(blob.Clear());
    return absl::UnavailableError("the server mishandled a range");
  };
  HttpRequest request;
  request.url = Url(file.commit, file.name);
  request.timeout = settings_.download_timeout;
  if (blob.size() > 0) request.headers.push_back(absl::StrCat("Range: bytes=", blob.size(), "-"));
  bool started = false;
  request.receive = [&](const HttpResponse& response, std::string_view bytes) -> absl::Status {
    if (!std::exchange(started, true)) {
      if (response.code == 200) {  // The whole file, whatever was asked.
        ABSL_RETURN_IF_ERROR(blob.Clear());
      } else if (!response.Header("content-range")
                      .starts_with(absl::StrCat("bytes ", blob.size(), "-"))) {
        return start_over();
      }
    }
    if (blob.size() + std::ssize(bytes) > file.size.value_or(kLargestUnsized)) {
      ABSL_RETURN_IF_ERROR(blob.Clear());
      return NotAHub(absl::StrCat("sends more of ", file.name, " than it announced"));
    }
    ABSL_RETURN_IF_ERROR(blob.Append(bytes));
    on_progress();
    return absl::OkStatus();
  };
  ABSL_ASSIGN_OR_RETURN(const Answer answer, Follow(std::move(request)));
  if (answer.response.code == 416) return start_over();
  if (!answer.response.ok()) return Refusal(answer);
  if (blob.size() < file.size.value_or(0)) return absl::UnavailableError("the answer ended early");
  return absl::OkStatus();
}

absl::Status HubClient::Fill(const RemoteFile& file, PartialBlob& blob) {
  if (file.size && blob.size() >= *file.size) return absl::OkStatus();
  std::optional<loop::ProgressBar> bar;
  if (file.size >= kMebibyte) {
    loop::ProgressOptions options;
    options.label = "downloading " + file.name;
    bar.emplace(*file.size / kMebibyte, blob.size() / kMebibyte, options);
  }
  int64_t shown = -1;
  const auto show = [&] {
    const int64_t done = blob.size() / kMebibyte;
    if (bar && std::exchange(shown, done) != done) bar->Update(done, "MiB");
  };
  int64_t furthest = blob.size();
  for (int failures = 1;; ++failures) {
    absl::Status status = GetRest(file, blob, show);
    if (!absl::IsUnavailable(status)) return status;
    // A poor connection may be cut any number of times, as long as the download advances.
    if (blob.size() > furthest) {
      furthest = blob.size();
      failures = 1;
    }
    if (!WaitToRetry(failures)) {
      return absl::UnavailableError(absl::StrCat("the download of ", file.name, " was cut after ",
                                                 blob.size(), " bytes (", status.message(),
                                                 "). Run the command again to continue it"));
    }
  }
}

absl::Status HubClient::Download(const RemoteFile& file, const std::filesystem::path& destination) {
  ABSL_ASSIGN_OR_RETURN(PartialBlob blob, PartialBlob::Open(destination));
  // The fault may lie in what an earlier run left, so a wrong hash earns one fresh download.
  for (int downloads = 0; downloads < 2; ++downloads) {
    ABSL_RETURN_IF_ERROR(Fill(file, blob));
    if (absl::Status status = blob.Commit(file.etag); !absl::IsDataLoss(status)) return status;
  }
  return absl::DataLossError(
      absl::StrCat(file.name,
                   " does not match its hash, and was discarded. Check HF_ENDPOINT and any proxy, "
                   "and try again"));
}

}  // namespace baton::lm::internal
