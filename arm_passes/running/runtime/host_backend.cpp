// A backend for ExecuTorch's runtime that hands each call of a delegate to a C function, which Python supplies.
#include <executorch/runtime/backend/interface.h>
#include <executorch/runtime/core/exec_aten/util/tensor_util.h>

using namespace executorch::runtime;

struct Delegate {
  FreeableBuffer* bytes;
  const NamedDataMap* named_data;
};
using Execute = int (*)(const Delegate*, const void* bytes, size_t size, EValue** arguments, size_t count);
using Receive = void (*)(const char* key, const void* bytes, size_t size);

struct HostBackend final : BackendInterface {
  Execute run;
  explicit HostBackend(Execute run) : run(run) {}
  bool is_available() const override { return true; }
  Result<DelegateHandle*> init(BackendInitContext& context, FreeableBuffer* bytes, ArrayRef<CompileSpec>) const override {
    return new Delegate{bytes, context.get_named_data_map()};
  }
  Error execute(BackendExecutionContext&, DelegateHandle* handle, Span<EValue*> arguments) const override {
    auto* self = static_cast<Delegate*>(handle);
    return run(self, self->bytes->data(), self->bytes->size(), arguments.data(), arguments.size()) ? Error::Internal : Error::Ok;
  }
  void destroy(DelegateHandle* handle) const override { delete static_cast<Delegate*>(handle); }
};

extern "C" {
int host_register(const char* name, Execute run) { return int(register_backend({strdup(name), new HostBackend(run)})); }

// The tensor's rank, or -1 if the value is no tensor. `sizes` and `order` have room for 16 axes.
int host_describe(EValue* value, int* dtype, int* sizes, int* order, void** data) {
  if (!value->isTensor()) return -1;
  auto& tensor = value->toTensor();
  *dtype = int(tensor.scalar_type()), *data = tensor.mutable_data_ptr();
  for (int axis = 0; axis < tensor.dim(); ++axis) sizes[axis] = tensor.size(axis), order[axis] = tensor.dim_order()[axis];
  return tensor.dim();
}

int host_resize(EValue* value, int* sizes, int rank) {
  return int(resize_tensor(value->toTensor(), ArrayRef<int32_t>(sizes, rank)));
}

void host_named_data(const Delegate* self, Receive receive) {
  for (uint32_t index = 0; self->named_data && index < self->named_data->get_num_keys().get(); ++index) {
    const char* key = self->named_data->get_key(index).get();
    auto bytes = self->named_data->get_data(key);
    if (bytes.ok()) receive(key, bytes->data(), bytes->size());
  }
}
}
