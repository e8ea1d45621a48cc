// Streams frames of 40 floats through the keyword spotter, and prints the scores of each. Usage: spot FILE
#include <cstdio>

#include "session.h"

static int8_t x[NET_INPUT_X_MAX_BYTES], cache[NET_INPUT_CACHE_MAX_BYTES], h[NET_INPUT_H_MAX_BYTES];

int main(int count, char** arguments) {
  std::FILE* file = count == 2 ? std::fopen(arguments[1], "rb") : nullptr;
  if (!file) return std::puts("usage: spot FILE"), 2;
  const arm_passes_bucket* bucket = &net_model.buckets[0];
  Session session(bucket);

  // The state starts at a real 0, which is the zero point and not the integer 0.
  memset(cache, NET_INPUT_CACHE_ZERO_POINT, sizeof(cache));
  memset(h, NET_INPUT_H_ZERO_POINT, sizeof(h));
  for (float features[40]; std::fread(features, sizeof(features), 1, file) == 1;) {
    for (size_t at = 0; at < 40; ++at) x[at] = static_cast<int8_t>(net_quantize(NET_INPUT_X, features[at]));
    session.set(NET_INPUT_X, x);
    session.set(NET_INPUT_CACHE, cache);
    session.set(NET_INPUT_H, h);
    session.run();
    memcpy(cache, session.get(NET_OUTPUT_1), sizeof(cache));
    memcpy(h, session.get(NET_OUTPUT_2), sizeof(h));

    const auto* scores = static_cast<const int8_t*>(session.get(NET_OUTPUT_0));
    for (size_t word = 0; word < 12; ++word) std::printf("%6.3f ", net_dequantize(NET_OUTPUT_0, scores[word]));
    std::puts("");
  }
  std::fclose(file);
  return 0;
}
