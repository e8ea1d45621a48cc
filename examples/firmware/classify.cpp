// Classifies one frame of RGB bytes. Usage: classify FILE HEIGHT WIDTH
#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include "session.h"

static uint8_t frame[NET_INPUT_FRAME_MAX_BYTES];

int main(int count, char** arguments) {
  if (count != 4) return std::puts("usage: classify FILE HEIGHT WIDTH"), 2;
  const int32_t shape[] = {1, std::atoi(arguments[2]), std::atoi(arguments[3]), 3};
  const int32_t* sizes[] = {shape};
  const arm_passes_bucket* bucket = net_pick(sizes);
  if (!bucket) return std::puts("no bucket takes that size"), 1;

  const size_t bytes = arm_passes_elements(4, shape);
  std::FILE* file = std::fopen(arguments[1], "rb");
  if (!file || std::fread(frame, 1, bytes, file) != bytes) return std::puts("cannot read the frame"), 1;
  std::fclose(file);

  Session session(bucket);
  net_pad(bucket, sizes, NET_INPUT_FRAME, frame, frame);
  session.set(NET_INPUT_FRAME, frame);
  session.run();

  const auto* scores = static_cast<const int8_t*>(session.get(NET_OUTPUT_0));
  const int8_t* best = std::max_element(scores, scores + bucket->outputs[NET_OUTPUT_0].bytes);
  std::printf("class %td, score %.1f\n", best - scores, net_dequantize(NET_OUTPUT_0, *best));
  return 0;
}
