// Runs one bucket of net.h with ExecuTorch's runtime, in static memory. Make one Session at a time.
#pragma once

#include <executorch/extension/data_loader/buffer_data_loader.h>
#include <executorch/runtime/executor/program.h>
#include <executorch/runtime/platform/runtime.h>

#include "net.h"

namespace et = executorch::runtime;

alignas(16) inline uint8_t method_arena[256 * 1024];  // ExecuTorch's own tables; small models need far less.
alignas(16) inline uint8_t planned_arena[NET_PLANNED_0_BYTES];
alignas(16) inline uint8_t scratch_arena[NET_SCRATCH_BYTES + 1024];  // The backend borrows it for each call.
static_assert(NET_PLANNED_BUFFERS == 1, "buckets that share state need a second planned arena");

class Session {
 public:
  explicit Session(const arm_passes_bucket* bucket) : bucket_(bucket), method_(load()) {
    ET_CHECK_MSG(method_.ok(), "the method does not load");
  }

  // Copies one input, which has the bucket's sizes and dim order.
  void set(size_t input, void* data) {
    const arm_passes_port& port = net_model.inputs[input];
    const arm_passes_tensor& tensor = bucket_->inputs[input];
    executorch::aten::TensorImpl given(
        static_cast<executorch::aten::ScalarType>(port.scalar_type), tensor.rank,
        const_cast<int32_t*>(tensor.sizes), data, const_cast<uint8_t*>(tensor.dim_order));
    ET_CHECK(method_->set_input(executorch::aten::Tensor(&given), port.position) == et::Error::Ok);
  }

  void run() { ET_CHECK(method_->execute() == et::Error::Ok); }

  // One output. It is valid until the next set(), which may reuse its memory.
  const void* get(size_t output) {
    return method_->get_output(net_model.outputs[output].position).toTensor().const_data_ptr();
  }

 private:
  et::Result<et::Method> load() {
    ET_CHECK_MSG(program_.ok(), "the program does not load");
    return program_->load_method(bucket_->method, &memory_);
  }

  const arm_passes_bucket* bucket_;
  executorch::extension::BufferDataLoader loader_{net_program, NET_PROGRAM_BYTES};
  et::Result<et::Program> program_ = (et::runtime_init(), et::Program::load(&loader_));
  et::MemoryAllocator tables_{sizeof(method_arena), method_arena};
  et::MemoryAllocator scratch_{sizeof(scratch_arena), scratch_arena};
  et::Span<uint8_t> arena_{planned_arena, sizeof(planned_arena)};
  et::HierarchicalAllocator planned_{{&arena_, 1}};
  et::MemoryManager memory_{&tables_, &planned_, &scratch_};
  et::Result<et::Method> method_;
};
