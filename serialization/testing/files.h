// The checkpoints of make_files.py, for a test that has it in its `data`.
#ifndef BATON_SERIALIZATION_TESTING_FILES_H_
#define BATON_SERIALIZATION_TESTING_FILES_H_

#include <cstdlib>
#include <filesystem>
#include <stdexcept>

#include "baton/base/testing/testing.h"

namespace baton::serialization {

// Returns the folder of the checkpoints. The first call in a process runs PyTorch to make them.
inline const std::filesystem::path& GeneratedFiles() {
  static const std::filesystem::path folder = [] {
    std::filesystem::path made = baton::testing::NewFolder();
    setenv("BATON_FILES", made.c_str(), 1);
    // NOLINTNEXTLINE(bugprone-command-processor): a fixed command, with the path in a variable.
    if (std::system("serialization/testing/make_files \"$BATON_FILES\"") != 0) {
      throw std::runtime_error("make_files failed");
    }
    return made;
  }();
  return folder;
}

}  // namespace baton::serialization

#endif  // BATON_SERIALIZATION_TESTING_FILES_H_
