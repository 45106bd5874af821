// Times a device's work for a trace, by events on its stream.
#ifndef BATON_DIST_PIPELINE_INTERNAL_STREAM_TIMELINE_H_
#define BATON_DIST_PIPELINE_INTERNAL_STREAM_TIMELINE_H_

#include <c10/core/Device.h>

namespace baton::dist::internal {

// If a trace is being recorded, the calling thread's scopes also get the times at which the current
// stream of `device` reached them. That costs one wait for the stream. Does nothing for the CPU.
void TraceStream(c10::Device device);

}  // namespace baton::dist::internal

#endif  // BATON_DIST_PIPELINE_INTERNAL_STREAM_TIMELINE_H_
