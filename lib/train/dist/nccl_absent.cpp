#include "base/error.h"
#include "train/dist/backends.h"

namespace prefopt {

c10::intrusive_ptr<c10d::Backend> connect_nccl(const c10::intrusive_ptr<c10d::Store>& /*store*/,
                                               const World& /*world*/, at::Device /*device*/) {
  throw InputError("this build has no NCCL; `scripts/setup --cuda` makes one that has");
}

}  // namespace prefopt
