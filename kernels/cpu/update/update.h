// The kernels that change tables, on the CPU.
#ifndef SIDEWARP_KERNELS_CPU_UPDATE_UPDATE_H_
#define SIDEWARP_KERNELS_CPU_UPDATE_UPDATE_H_

#include <memory>

#include "kernels/cpu/thread_pool.h"
#include "kernels/table_rows.h"
#include "kernels/update.h"

namespace sidewarp::kernels::cpu {

// `pool` must outlive the result.
std::unique_ptr<UpdateKernel> MakeUpdate(ThreadPool& pool);
std::unique_ptr<RowsKernel> MakeRows();

}  // namespace sidewarp::kernels::cpu

#endif  // SIDEWARP_KERNELS_CPU_UPDATE_UPDATE_H_
