// HTTP and HTTPS requests through libcurl, one at a time, on connections that stay open. The caller
// follows redirects and retries, and so decides which headers go where.
//
//   ABSL_ASSIGN_OR_RETURN(HttpSession session, HttpSession::Create("", ""));
//   ABSL_ASSIGN_OR_RETURN(const HttpResponse response, session.Send({.url = url}));
#ifndef BATON_LM_HUB_HTTP_H_
#define BATON_LM_HUB_HTTP_H_

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace baton::lm::internal {

struct HttpResponse {
  // The value of the header with this lowercase name, or an empty string.
  std::string_view Header(const std::string& name) const;
  bool ok() const { return code == 200 || code == 206; }

  int64_t code = 0;
  std::map<std::string, std::string> headers;
  std::string redirect;  // An absolute URL, or empty.
  std::optional<std::chrono::seconds> retry_after;
};

struct HttpRequest {
  std::string url;
  std::vector<std::string> headers;  // Each "Name: value".
  // The limit on a whole HEAD request, and on a stall in a GET.
  std::chrono::seconds timeout{10};
  // Receives each piece of a successful response's body. An error from it ends the request. The
  // method is GET if this function is set, and otherwise HEAD.
  std::function<absl::Status(const HttpResponse&, std::string_view bytes)> receive;
};

class HttpSession {
 public:
  // The arguments say where the trusted certificates are. Leave them empty for libcurl's defaults.
  static absl::StatusOr<HttpSession> Create(const std::string& certificate_file,
                                            const std::string& certificate_folder);

  // Sends `request`. Any complete response is a success, whatever its HTTP code. A failure that may
  // be temporary, such as a dropped connection, is `Unavailable`. No error quotes the URL, which
  // may hold a signature.
  absl::StatusOr<HttpResponse> Send(const HttpRequest& request);

 private:
  using Handle = std::unique_ptr<void, void (*)(void*)>;

  explicit HttpSession(Handle curl);

  Handle curl_;
};

// Returns the "scheme://host:port" of `url`, or nothing unless it is an HTTP or HTTPS URL.
std::optional<std::string> UrlOrigin(const std::string& url);

// `text` percent-encoded as one part of a URL's path.
std::string UrlEscape(std::string_view text);

}  // namespace baton::lm::internal

#endif  // BATON_LM_HUB_HTTP_H_
