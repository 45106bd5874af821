// Making c10d's backends. Only this file's implementation sees their headers.
#ifndef BATON_DIST_INTERNAL_BACKENDS_H_
#define BATON_DIST_INTERNAL_BACKENDS_H_

#include <c10/util/intrusive_ptr.h>

#include <string>

#include "absl/time/time.h"

namespace c10d {
class Backend;
class Store;
}  // namespace c10d

namespace baton::dist::internal {

// Listens on the interface in GLOO_SOCKET_IFNAME, or else on the numeric `address`. Blocks until
// all `size` ranks have called it. Throws as c10d does.
c10::intrusive_ptr<c10d::Backend> MakeGloo(const c10::intrusive_ptr<c10d::Store>& store, int rank,
                                           int size, const std::string& address,
                                           absl::Duration timeout);

// Whether this LibTorch has NCCL.
bool HasNccl();

c10::intrusive_ptr<c10d::Backend> MakeNccl(const c10::intrusive_ptr<c10d::Store>& store, int rank,
                                           int size, absl::Duration timeout);

}  // namespace baton::dist::internal

#endif  // BATON_DIST_INTERNAL_BACKENDS_H_
