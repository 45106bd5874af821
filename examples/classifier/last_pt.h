// Opens the run folder of a release whose classifier kept its whole state in "last.pt".
#ifndef BATON_EXAMPLES_CLASSIFIER_LAST_PT_H_
#define BATON_EXAMPLES_CLASSIFIER_LAST_PT_H_

#include <filesystem>

#include "absl/status/status.h"
#include "baton/examples/classifier/digits.h"

namespace baton::classifier {

// If `out` is such a folder, writes a job's checkpoint from "last.pt", which stays. The logs count
// images where a job's count steps, so they move into "earlier_logs". Changes nothing if the run
// was on other images than `training`. Call it on one rank before the others.
absl::Status ConvertLastPt(const std::filesystem::path& out, const Digits& training);

}  // namespace baton::classifier

#endif  // BATON_EXAMPLES_CLASSIFIER_LAST_PT_H_
