// The logical cores on which a process may run.
//
// Under OMP_PROC_BIND, OMP_PLACES, GOMP_CPU_AFFINITY or KMP_AFFINITY, OpenMP binds the main thread
// to its first place, usually one core. That thread's affinity then no longer tells the process's,
// and the threads and processes that it starts inherit the one core.
#ifndef BATON_BASE_AFFINITY_H_
#define BATON_BASE_AFFINITY_H_

#include <sys/types.h>

#include <vector>

namespace baton::base::internal {

// Whether the program has an OpenMP runtime that binds threads to cores.
bool OpenMpBindsThreads();

// Whether it binds all of a team's threads to one place, as under OMP_PROC_BIND=primary.
bool OpenMpBindsThreadsTogether();

// Returns the cores in ascending order: those of OpenMP's places if it binds threads, and otherwise
// the calling thread's affinity.
std::vector<int> AllowedCores();

// Lets a thread run on any of `cores`. A `thread` of 0 is the caller. Failure only costs speed, so
// it is ignored.
void SetAffinity(pid_t thread, const std::vector<int>& cores);

}  // namespace baton::base::internal

#endif  // BATON_BASE_AFFINITY_H_
