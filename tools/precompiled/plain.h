// The standard and Abseil headers that most files include.
#ifndef BATON_TOOLS_PRECOMPILED_PLAIN_H_
#define BATON_TOOLS_PRECOMPILED_PLAIN_H_

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <random>
#include <string>
#include <thread>
#include <variant>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/time/time.h"

#endif  // BATON_TOOLS_PRECOMPILED_PLAIN_H_
