// Chooses a bucket on the device, from the program's own metadata.
#pragma once

#include <executorch/runtime/executor/program.h>

#include <algorithm>

namespace arm_passes {

using Sizes = executorch::runtime::Span<const int32_t>;

// The method whose tensor inputs have exactly these sizes, in order; or nullptr.
inline const char* pick(
    const executorch::runtime::Program& program, executorch::runtime::Span<const Sizes> inputs) {
  for (size_t method = 0; method < program.num_methods(); ++method) {
    const char* name = program.get_method_name(method).get();
    const auto meta = program.method_meta(name);
    size_t tensors = 0, equal = 0;
    for (size_t input = 0; meta.ok() && input < meta->num_inputs(); ++input) {
      if (meta->input_tag(input).get() != executorch::runtime::Tag::Tensor) continue;
      const Sizes wanted = meta->input_tensor_meta(input)->sizes();
      equal += tensors < inputs.size() &&
          std::equal(wanted.begin(), wanted.end(), inputs[tensors].begin(), inputs[tensors].end());
      ++tensors;
    }
    if (meta.ok() && tensors == inputs.size() && equal == tensors) return name;
  }
  return nullptr;
}

}  // namespace arm_passes
