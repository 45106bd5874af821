// Prints the folder that FindModel returns, for hub_test.py.
#include <filesystem>
#include <iostream>
#include <map>
#include <string>

#include "baton/base/command_line.h"
#include "baton/lm/hub/hub.h"

int main(int argc, char** argv) {
  namespace base = baton::base;
  using baton::lm::internal::Wanted;
  constexpr char kUsage[] = "find_model model|shape|adapter NAME";
  const std::map<std::string, Wanted> kinds = {
      {"model", Wanted::kModel}, {"shape", Wanted::kShape}, {"adapter", Wanted::kAdapter}};
  const auto operands = base::ParseCommandLine(argc, argv, kUsage);
  if (operands.size() != 2 || !kinds.contains(operands[0])) {
    return base::Report("find_model", base::UsageError(kUsage));
  }
  const auto folder = baton::lm::internal::FindModel(operands[1], kinds.at(operands[0]));
  if (folder.ok()) std::cout << folder->string() << "\n";
  return base::Report("find_model", folder.status());
}
