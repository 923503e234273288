// Records every kernel, copy and fill of a CUDA process through CUPTI, and adds no wait for the device. The
// driver loads this library if CUDA_INJECTION64_PATH names it. It writes a line for each record into the file
// that KERNEL_TRACE names: the start and the end in nanoseconds, and the name.

#include <cupti.h>

#include <cinttypes>
#include <cstdio>
#include <cstdlib>
#include <initializer_list>

namespace {

/// CUPTI hands over a buffer when it is full. With small ones, a process that is killed loses few records.
constexpr size_t kBufferBytes = size_t{32} << 10;

FILE* trace = nullptr;

void CUPTIAPI lend_buffer(uint8_t** buffer, size_t* size, size_t* most_records) {
  *buffer = static_cast<uint8_t*>(std::malloc(kBufferBytes));
  *size = kBufferBytes;
  *most_records = 0;
}

template <class Record>
void print(const Record* record, const char* name) {
  std::fprintf(trace, "%" PRIu64 "\t%" PRIu64 "\t%s\n", record->start, record->end, name);
}

void CUPTIAPI drain_buffer(CUcontext, uint32_t, uint8_t* buffer, size_t, size_t used) {
  CUpti_Activity* next = nullptr;
  while (cuptiActivityGetNextRecord(buffer, used, &next) == CUPTI_SUCCESS) {
    if (next->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) {
      const auto* kernel = reinterpret_cast<const CUpti_ActivityKernel9*>(next);
      print(kernel, kernel->name);
    } else if (next->kind == CUPTI_ACTIVITY_KIND_MEMCPY) {
      print(reinterpret_cast<const CUpti_ActivityMemcpy6*>(next), "copy");
    } else if (next->kind == CUPTI_ACTIVITY_KIND_MEMSET) {
      print(reinterpret_cast<const CUpti_ActivityMemset4*>(next), "fill");
    }
  }
  std::fflush(trace);
  std::free(buffer);
}

}  // namespace

extern "C" int InitializeInjection() {
  const char* const path = std::getenv("KERNEL_TRACE");
  trace = path != nullptr ? std::fopen(path, "w") : nullptr;
  if (trace == nullptr) return 0;
  cuptiActivityRegisterCallbacks(lend_buffer, drain_buffer);
  for (const CUpti_ActivityKind kind :
       {CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, CUPTI_ACTIVITY_KIND_MEMCPY, CUPTI_ACTIVITY_KIND_MEMSET})
    cuptiActivityEnable(kind);
  cuptiActivityFlushPeriod(100);
  std::atexit([] { cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED); });
  return 1;
}
