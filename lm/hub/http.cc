#include "baton/lm/hub/http.h"

#include <curl/curl.h>

#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"

namespace baton::lm::internal {
namespace {

// What libcurl's callbacks share during one request.
struct Transfer {
  CURL* curl;
  const HttpRequest& request;
  HttpResponse response;
  absl::Status receiver_status;
  size_t discarded = 0;  // Bytes of an error page or of a redirect's body.
};

constexpr size_t kMostDiscarded = 1 << 20;

size_t OnHeader(char* data, size_t /*one*/, size_t size, void* context) {
  Transfer& transfer = *static_cast<Transfer*>(context);
  const std::string_view line(data, size);
  if (line.starts_with("HTTP/")) {  // A proxy's or an interim response may have come first.
    long code = 0;
    curl_easy_getinfo(transfer.curl, CURLINFO_RESPONSE_CODE, &code);
    transfer.response = {.code = code};
  } else if (const size_t colon = line.find(':'); colon != std::string_view::npos) {
    transfer.response.headers[absl::AsciiStrToLower(line.substr(0, colon))] =
        absl::StripAsciiWhitespace(line.substr(colon + 1));
  }
  return size;
}

size_t OnBody(char* data, size_t /*one*/, size_t size, void* context) {
  Transfer& transfer = *static_cast<Transfer*>(context);
  if (!transfer.response.ok() || !transfer.request.receive) {
    transfer.discarded += size;
    return transfer.discarded <= kMostDiscarded ? size : 0;
  }
  transfer.receiver_status = transfer.request.receive(transfer.response, {data, size});
  return transfer.receiver_status.ok() ? size : 0;
}

absl::Status ToStatus(CURLcode code) {
  if (code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE) {
    return absl::FailedPreconditionError(
        "the server's certificate cannot be verified. Set SSL_CERT_FILE to a PEM file of the "
        "authorities that you trust");
  }
  return absl::UnavailableError(curl_easy_strerror(code));
}

// Takes ownership of a string that libcurl allocated.
std::string Adopt(char* text) {
  const absl::Cleanup release = [text] { curl_free(text); };
  return text != nullptr ? text : "";
}

}  // namespace

std::string_view HttpResponse::Header(const std::string& name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? std::string_view() : found->second;
}

HttpSession::HttpSession(Handle curl) : curl_(std::move(curl)) {}

absl::StatusOr<HttpSession> HttpSession::Create(const std::string& certificate_file,
                                                const std::string& certificate_folder) {
  static const CURLcode kStarted = curl_global_init(CURL_GLOBAL_DEFAULT);
  Handle handle(kStarted == CURLE_OK ? curl_easy_init() : nullptr, curl_easy_cleanup);
  CURL* curl = handle.get();
  if (curl == nullptr) return absl::InternalError("libcurl cannot start");
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "baton");
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, 256L << 10);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, OnHeader);
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, OnBody);
#if CURL_AT_LEAST_VERSION(7, 87, 0)
  // Otherwise a request that has timed out still waits for a silent name server.
  curl_easy_setopt(curl, CURLOPT_QUICK_EXIT, 1L);
#endif
  if (!certificate_file.empty()) curl_easy_setopt(curl, CURLOPT_CAINFO, certificate_file.c_str());
  if (!certificate_folder.empty()) {
    curl_easy_setopt(curl, CURLOPT_CAPATH, certificate_folder.c_str());
  }
  return HttpSession(std::move(handle));
}

absl::StatusOr<HttpResponse> HttpSession::Send(const HttpRequest& request) {
  if (!UrlOrigin(request.url)) return absl::InvalidArgumentError("the URL is not HTTP or HTTPS");
  CURL* curl = curl_.get();
  curl_slist* headers = nullptr;
  for (const std::string& header : request.headers) {
    headers = curl_slist_append(headers, header.c_str());
  }
  const absl::Cleanup release = [&] {
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, nullptr);
    curl_slist_free_all(headers);
  };
  Transfer transfer{.curl = curl, .request = request, .response = {}, .receiver_status = {}};
  const long seconds = request.timeout.count();
  curl_easy_setopt(curl, CURLOPT_URL, request.url.c_str());
  curl_easy_setopt(curl, request.receive ? CURLOPT_HTTPGET : CURLOPT_NOBODY, 1L);
  curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
  curl_easy_setopt(curl, CURLOPT_HEADERDATA, &transfer);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &transfer);
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, seconds);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, seconds);
  curl_easy_setopt(curl, CURLOPT_TIMEOUT, request.receive ? 0L : seconds);

  const CURLcode result = curl_easy_perform(curl);
  if (!transfer.receiver_status.ok()) return transfer.receiver_status;
  if (result != CURLE_OK && transfer.discarded <= kMostDiscarded) return ToStatus(result);

  HttpResponse& response = transfer.response;
  char* redirect = nullptr;
  curl_easy_getinfo(curl, CURLINFO_REDIRECT_URL, &redirect);
  if (redirect != nullptr) response.redirect = redirect;
  if (!response.Header("retry-after").empty()) {
    curl_off_t wait = 0;
    curl_easy_getinfo(curl, CURLINFO_RETRY_AFTER, &wait);
    response.retry_after = std::chrono::seconds(wait);
  }
  return std::move(response);
}

std::optional<std::string> UrlOrigin(const std::string& url) {
  const std::unique_ptr<CURLU, void (*)(CURLU*)> parsed(curl_url(), curl_url_cleanup);
  if (curl_url_set(parsed.get(), CURLUPART_URL, url.c_str(), 0) != CURLUE_OK) return std::nullopt;
  const auto part = [&](CURLUPart which) {
    char* text = nullptr;
    curl_url_get(parsed.get(), which, &text, CURLU_DEFAULT_PORT);
    return absl::AsciiStrToLower(Adopt(text));
  };
  const std::string scheme = part(CURLUPART_SCHEME);
  if (scheme != "http" && scheme != "https") return std::nullopt;
  return absl::StrCat(scheme, "://", part(CURLUPART_HOST), ":", part(CURLUPART_PORT));
}

std::string UrlEscape(std::string_view text) {
  if (text.empty()) return "";  // To libcurl, a length of 0 means a C string.
  return Adopt(curl_easy_escape(nullptr, text.data(), static_cast<int>(text.size())));
}

}  // namespace baton::lm::internal
