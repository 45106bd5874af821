// GoogleTest, with assertions on statuses. (Abseil's own matchers need a library that prebuilt
// Abseil leaves out.)
#ifndef BATON_BASE_TESTING_TESTING_H_
#define BATON_BASE_TESTING_TESTING_H_

#include <cstdlib>
#include <filesystem>
#include <stdexcept>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace baton::testing {

inline absl::Status StatusOf(const absl::Status& status) { return status; }

template <typename T>
absl::Status StatusOf(const absl::StatusOr<T>& result) {
  return result.status();
}

// Matches a Status or StatusOr that is an error with `text` in its message.
MATCHER_P(Fails, text, "fails with " + ::testing::PrintToString(text)) {
  const absl::Status status = StatusOf(arg);
  *result_listener << "whose status is " << status;
  return !status.ok() && status.message().find(text) != std::string_view::npos;
}

// A new, empty folder, which Bazel removes after the test.
inline std::filesystem::path NewFolder() {
  std::string path = std::filesystem::path(::testing::TempDir()) / "baton-XXXXXX";
  if (mkdtemp(path.data()) == nullptr) throw std::runtime_error("cannot create " + path);
  return path;
}

}  // namespace baton::testing

#define ASSERT_OK(expression) ASSERT_EQ(::baton::testing::StatusOf(expression), absl::OkStatus())
#define EXPECT_OK(expression) EXPECT_EQ(::baton::testing::StatusOf(expression), absl::OkStatus())

#define BATON_TESTING_JOIN_AGAIN(a, b) a##b
#define BATON_TESTING_JOIN(a, b) BATON_TESTING_JOIN_AGAIN(a, b)
#define ASSERT_OK_AND_ASSIGN(declaration, expression)        \
  auto BATON_TESTING_JOIN(result_, __LINE__) = (expression); \
  ASSERT_OK(BATON_TESTING_JOIN(result_, __LINE__));          \
  declaration = *std::move(BATON_TESTING_JOIN(result_, __LINE__))

#endif  // BATON_BASE_TESTING_TESTING_H_
