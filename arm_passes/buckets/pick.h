// Picks a bucket on the device, pads its inputs and crops its outputs, with no heap. For C99 and C++17.
// A header from --header holds the first part of this file, so it needs no copy of it.
#ifndef ARM_PASSES_PICK_H
#define ARM_PASSES_PICK_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

// An input or output: what is the same in every bucket.
typedef struct {
  const char* name;
  size_t position;  // Among the method's inputs or outputs, for set_input() and get_output().
  int scalar_type;  // The value of ExecuTorch's ScalarType.
  size_t element_bytes;
  bool is_quantized;  // If so, real = (integer - zero_point) * scale.
  float scale, inverse_scale;
  int32_t zero_point, minimum, maximum;
  int fed_from;             // The output to copy into this input for the next call, or -1.
  const int32_t* smallest;  // The least sizes that can be padded, and the steps in which they grow.
  const int32_t* steps;
  const uint8_t* padding;  // One element to pad with.
  const uint8_t* keep;     // One element that keeps a position, if this input is a mask.
} arm_passes_port;

// An input or output of one bucket. In memory, its axes follow dim_order, from the outermost.
typedef struct {
  size_t rank;
  const int32_t* sizes;
  const uint8_t* dim_order;
  size_t bytes;
} arm_passes_tensor;

typedef struct {
  const char* method;
  const arm_passes_tensor* inputs;
  const arm_passes_tensor* outputs;
  size_t planned_count;  // ExecuTorch's planned buffers, and the size of each.
  const size_t* planned_bytes;
  size_t scratch_bytes, fast_scratch_bytes;
} arm_passes_bucket;

// Two input axes that must have one size.
typedef struct {
  size_t input, axis, other_input, other_axis;
} arm_passes_tie;

// An output's size on an axis is (scale * n + offset) / divisor * multiple + extra, rounded down, where n is
// the size of an input's axis.
typedef struct {
  size_t output, axis, input, input_axis;
  int64_t scale, offset, divisor, multiple, extra;
} arm_passes_crop_rule;

typedef struct {
  size_t input_count, output_count, bucket_count, tie_count, crop_count;
  const arm_passes_port* inputs;
  const arm_passes_port* outputs;
  const arm_passes_bucket* buckets;
  const arm_passes_tie* ties;
  const arm_passes_crop_rule* crops;
  bool can_pad;
} arm_passes_model;

static inline bool arm_passes_same_sizes(size_t rank, const int32_t* left, const int32_t* right) {
  for (size_t axis = 0; axis < rank; ++axis) {
    if (left[axis] != right[axis]) return false;
  }
  return true;
}

static inline size_t arm_passes_elements(size_t rank, const int32_t* sizes) {
  size_t count = 1;
  for (size_t axis = 0; axis < rank; ++axis) count *= (size_t)sizes[axis];
  return count;
}

static inline bool arm_passes_is_exact(
    const arm_passes_model* model, const arm_passes_bucket* bucket, const int32_t* const* sizes) {
  for (size_t input = 0; input < model->input_count; ++input) {
    const arm_passes_tensor* tensor = &bucket->inputs[input];
    if (!arm_passes_same_sizes(tensor->rank, tensor->sizes, sizes[input])) return false;
  }
  return true;
}

static inline bool arm_passes_can_pad_to(
    const arm_passes_model* model, const arm_passes_bucket* bucket, const int32_t* const* sizes) {
  if (!model->can_pad) return false;
  for (size_t input = 0; input < model->input_count; ++input) {
    const arm_passes_port* port = &model->inputs[input];
    for (size_t axis = 0; axis < bucket->inputs[input].rank; ++axis) {
      const int32_t size = sizes[input][axis], least = port->smallest[axis];
      if (size < least || size > bucket->inputs[input].sizes[axis]) return false;
      if ((size - least) % port->steps[axis] != 0) return false;
    }
  }
  for (size_t index = 0; index < model->tie_count; ++index) {
    const arm_passes_tie* tie = &model->ties[index];
    if (sizes[tie->input][tie->axis] != sizes[tie->other_input][tie->other_axis]) return false;
  }
  return true;
}

// The bucket with exactly these sizes; or else the smallest that they can be padded to; or else NULL.
// sizes[i] points to the sizes of input i, in the order of the model's axes.
static inline const arm_passes_bucket* arm_passes_pick(
    const arm_passes_model* model, const int32_t* const* sizes) {
  const arm_passes_bucket* best = NULL;
  size_t least = 0;
  for (size_t index = 0; index < model->bucket_count; ++index) {
    const arm_passes_bucket* bucket = &model->buckets[index];
    size_t elements = 0;
    if (arm_passes_is_exact(model, bucket, sizes)) return bucket;
    if (!arm_passes_can_pad_to(model, bucket, sizes)) continue;
    for (size_t input = 0; input < model->input_count; ++input) {
      elements += arm_passes_elements(bucket->inputs[input].rank, bucket->inputs[input].sizes);
    }
    if (best == NULL || elements < least) {
      best = bucket;
      least = elements;
    }
  }
  return best;
}

// A row is a run of elements along the innermost axis in memory. This gives the number of the row in a
// tensor of the smaller sizes that is the given row of the whole tensor, or false if that row is padding.
static inline bool arm_passes_row(
    const arm_passes_tensor* whole, const int32_t* smaller, size_t row, size_t* found) {
  size_t stride = 1;
  *found = 0;
  for (size_t place = whole->rank; place > 1; --place) {
    const uint8_t axis = whole->dim_order[place - 2];
    const size_t index = row % (size_t)whole->sizes[axis];
    if (index >= (size_t)smaller[axis]) return false;
    *found += index * stride;
    stride *= (size_t)smaller[axis];
    row /= (size_t)whole->sizes[axis];
  }
  return true;
}

static inline size_t arm_passes_row_length(const arm_passes_tensor* whole, const int32_t* sizes) {
  return whole->rank == 0 ? 1 : (size_t)sizes[whole->dim_order[whole->rank - 1]];
}

static inline void arm_passes_fill(uint8_t* place, size_t bytes, const uint8_t* element, size_t element_bytes) {
  for (size_t at = 0; at < bytes; at += element_bytes) memcpy(place + at, element, element_bytes);
}

// Writes one input of the bucket to padded, from data of the sizes that the bucket was picked for. Both are
// in the bucket's dim_order, and they may be the same buffer. For a mask, NULL data keeps every position.
static inline void arm_passes_pad(
    const arm_passes_model* model, const arm_passes_bucket* bucket, const int32_t* const* sizes, size_t input,
    const void* data, void* padded) {
  const arm_passes_port* port = &model->inputs[input];
  const arm_passes_tensor* whole = &bucket->inputs[input];
  const size_t length = arm_passes_row_length(whole, whole->sizes) * port->element_bytes;
  const size_t given = arm_passes_row_length(whole, sizes[input]) * port->element_bytes;
  for (size_t row = length == 0 ? 0 : whole->bytes / length; row-- > 0;) {
    uint8_t* place = (uint8_t*)padded + row * length;
    size_t source = 0;
    const size_t kept = arm_passes_row(whole, sizes[input], row, &source) ? given : 0;
    if (data == NULL) {
      arm_passes_fill(place, kept, port->keep, port->element_bytes);
    } else if (kept != 0) {
      memmove(place, (const uint8_t*)data + source * given, kept);
    }
    arm_passes_fill(place + kept, length - kept, port->padding, port->element_bytes);
  }
}

// Writes one output to cropped, as it is for inputs of these sizes, and its own sizes to cropped_sizes.
// Returns the number of its elements. The two buffers may be the same, and both are in the bucket's dim_order.
static inline size_t arm_passes_crop(
    const arm_passes_model* model, const arm_passes_bucket* bucket, const int32_t* const* sizes, size_t output,
    const void* padded, void* cropped, int32_t* cropped_sizes) {
  const arm_passes_tensor* whole = &bucket->outputs[output];
  const size_t element_bytes = model->outputs[output].element_bytes;
  const size_t length = arm_passes_row_length(whole, whole->sizes) * element_bytes;
  for (size_t axis = 0; axis < whole->rank; ++axis) cropped_sizes[axis] = whole->sizes[axis];
  for (size_t index = 0; index < model->crop_count && !arm_passes_is_exact(model, bucket, sizes); ++index) {
    const arm_passes_crop_rule* rule = &model->crops[index];
    const int64_t dividend = rule->scale * sizes[rule->input][rule->input_axis] + rule->offset;
    const int64_t quotient = dividend / rule->divisor - (dividend % rule->divisor < 0 ? 1 : 0);
    if (rule->output == output) cropped_sizes[rule->axis] = (int32_t)(quotient * rule->multiple + rule->extra);
  }
  const size_t kept = arm_passes_row_length(whole, cropped_sizes) * element_bytes;
  for (size_t row = 0; row * length < whole->bytes; ++row) {
    size_t place = 0;
    if (arm_passes_row(whole, cropped_sizes, row, &place)) {
      memmove((uint8_t*)cropped + place * kept, (const uint8_t*)padded + row * length, kept);
    }
  }
  return arm_passes_elements(whole->rank, cropped_sizes);
}

// The integer for a real value, rounded as ExecuTorch's kernel does: a half goes to the even neighbour.
static inline int32_t arm_passes_quantize(const arm_passes_port* port, float real) {
  const float steps = real * port->inverse_scale;
  if (!(steps > (float)port->minimum - (float)port->zero_point)) return port->minimum;
  if (steps >= (float)port->maximum - (float)port->zero_point) return port->maximum;
  int32_t whole = (int32_t)steps;
  const float rest = steps < 0 ? (float)whole - steps : steps - (float)whole;
  if (rest > 0.5f || (rest >= 0.5f && whole % 2 != 0)) whole += steps < 0 ? -1 : 1;
  return whole + port->zero_point;
}

static inline float arm_passes_dequantize(const arm_passes_port* port, int32_t integer) {
  return ((float)integer - (float)port->zero_point) * port->scale;
}

#endif  // ARM_PASSES_PICK_H

// The second part needs ExecuTorch. It makes the exact choice from the program's own metadata.
#if defined(__cplusplus) && !defined(ARM_PASSES_PICK_FROM_PROGRAM_H)
#define ARM_PASSES_PICK_FROM_PROGRAM_H

#include <executorch/runtime/executor/program.h>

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
      equal += tensors < inputs.size() && wanted.size() == inputs[tensors].size() &&
          arm_passes_same_sizes(wanted.size(), wanted.data(), inputs[tensors].data());
      ++tensors;
    }
    if (meta.ok() && tensors == inputs.size() && equal == tensors) return name;
  }
  return nullptr;
}

}  // namespace arm_passes

#endif
