#include "train/dist/reducer.h"

#include <numeric>

#include "model/device/memory.h"

namespace prefopt {

Reducer::Reducer(Group& group, const Parameters& parameters)
    : group_(group),
      parameters_(parameters),
      partition_(parameters.partition()),
      begun_from_(partition_.size()) {}

std::pair<at::Tensor, at::Tensor> Reducer::bucket_of(const at::Tensor& buffer, int64_t begin) const {
  const at::Tensor bucket = buffer.slice(0, begin, begin + partition_.bucket_size());
  return {bucket, partition_.view(buffer, partition_.owned(begin, begin + bucket.numel()).front())};
}

void Reducer::begin_from(int64_t element) {
  while (group_.size() > 1 && begun_from_ > 0) {
    const int64_t begin = (begun_from_ - 1) / partition_.bucket_size() * partition_.bucket_size();
    if (begin < element) return;
    const auto [bucket, own] = bucket_of(parameters_.gradients(), begun_from_ = begin);
    latest_ = is_sharded() ? group_.reduce_scatter(bucket, own) : group_.all_reduce(bucket);
  }
}

void Reducer::block_done(size_t block) {
  const HostMemoryCap lifted(kUnlimitedBytes);  // A collective that fails cannot be done again.
  begin_from(parameters_.layout().block_offset(block));
}

void Reducer::finish() {
  if (parameters_.gatherer()) {
    parameters_.gatherer()->reduce_resident();
    return;
  }
  begin_from(0);
  latest_.wait();
  begun_from_ = partition_.size();
  // The optimizer zeroes only what it uses.
  int64_t begin = 0;
  const auto zero_up_to = [&](int64_t end) { parameters_.gradients().slice(0, begin, end).zero_(); };
  for (const Slice& slice : partition_.owned(0, partition_.size())) {
    zero_up_to(slice.begin);
    begin = slice.begin + slice.size;
  }
  zero_up_to(partition_.size());
}

void Reducer::all_gather_weights() {
  if (parameters_.gatherer()) parameters_.gatherer()->gather_resident();
  if (!is_sharded() || parameters_.gatherer()) return;
  for (int64_t begin = 0; begin < partition_.size(); begin += partition_.bucket_size()) {
    const auto [bucket, own] = bucket_of(parameters_.working(), begin);
    latest_ = group_.all_gather_into(bucket, own);
  }
  latest_.wait();
}

at::Tensor take_rows(Group& group, const Partition& partition, const at::Tensor& buffer,
                     const Parameter& parameter, std::span<const int64_t> first_rows) {
  const int self = group.rank();
  const auto start_of = [&](int rank) { return parameter.offset + first_rows[rank] * parameter.row_size(); };
  if (partition.is_whole(buffer)) return buffer.slice(0, start_of(self), start_of(self + 1));

  // A shard keeps the buffer's order, so its part of any range of rows is contiguous.
  const auto count = [&](int owner, int taker) {
    return partition.owned_before(start_of(taker + 1), owner) -
           partition.owned_before(start_of(taker), owner);
  };
  std::vector<int64_t> sent, received;
  for (int rank = 0; rank < group.size(); ++rank) {
    sent.push_back(count(self, rank));
    received.push_back(count(rank, self));
  }
  const at::Tensor leaving = buffer.slice(0, partition.owned_before(start_of(0), self),
                                          partition.owned_before(start_of(group.size()), self));
  // An offloaded buffer is on the host, and NCCL reads only the device.
  const at::Tensor arrived = buffer.new_empty({std::reduce(received.begin(), received.end())},
                                              buffer.options().device(group.device()));
  group.all_to_all(arrived, leaving.to(group.device()), std::move(sent), std::move(received)).wait();
  at::Tensor rows = buffer.new_empty({arrived.numel()});
  int64_t next = 0;
  for (int rank = 0; rank < group.size(); ++rank) {
    for (const Slice& slice : partition.owned(start_of(self), start_of(self + 1), rank)) {
      rows.narrow(0, slice.begin - start_of(self), slice.size).copy_(arrived.narrow(0, next, slice.size));
      next += slice.size;
    }
  }
  return rows;
}

}  // namespace prefopt
