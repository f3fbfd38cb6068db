; The functions that every program contains. module_emitter.py replaces the placeholders.

declare i32 @sched_yield()

; Claims and runs tasks until none is left, and then waits until all have finished. Threads call it with the same
; counters: the number of claimed tasks, and the number of finished ones. A thread that arrives late touches nothing
; else. Returns false if a worker thread stopped waiting, as it does when the calling thread is not running.
define internal i1 @run_tasks(ptr %task, i64 %task_count, ptr %counters, i1 %may_claim, i1 %is_worker,
                              $region_parameters) noinline nounwind {
start:
  %finished_counter = getelementptr i64, ptr %counters, i64 1
  br i1 %may_claim, label %claim, label %wait
claim:
  %index = atomicrmw add ptr %counters, i64 1 monotonic
  %is_claimed = icmp ult i64 %index, %task_count
  br i1 %is_claimed, label %run, label %wait
run:
  call void %task(i64 %index, $region_parameters)
  %unused = atomicrmw add ptr %finished_counter, i64 1 release
  br label %claim
wait:
  %poll_count = phi i64 [0, %start], [0, %claim], [%next_poll_count, %spin], [%next_poll_count, %yield]
  %next_poll_count = add i64 %poll_count, 1
  %finished_count = load atomic i64, ptr %finished_counter acquire, align 8
  %is_finished = icmp eq i64 %finished_count, %task_count
  br i1 %is_finished, label %return, label %spin
spin:
  $spin_hint
  %is_early = icmp ult i64 %poll_count, $spin_count
  br i1 %is_early, label %wait, label %yield
yield:
  %status = call i32 @sched_yield()
  %is_late = icmp ugt i64 %poll_count, $max_worker_poll_count
  %is_abandoned = and i1 %is_late, %is_worker
  br i1 %is_abandoned, label %return, label %wait
return:
  ret i1 %is_finished
}

; Writes the k largest of the n values of each row, and their indices, in descending order, by insertion. Of equal
; values, the first ranks higher. Requires 1 <= k <= n.
define internal void @select_top_k(ptr %source, ptr %values, ptr %indices, i64 %row_count, i64 %n, i64 %k)
    noinline nounwind {
start:
  %last_slot = sub i64 %k, 1
  br label %begin_row
begin_row:
  %row = phi i64 [0, %start], [%next_row, %end_row]
  %source_start = mul i64 %row, %n
  %result_start = mul i64 %row, %k
  %row_source = getelementptr float, ptr %source, i64 %source_start
  %row_values = getelementptr float, ptr %values, i64 %result_start
  %row_indices = getelementptr i32, ptr %indices, i64 %result_start
  %smallest_pointer = getelementptr float, ptr %row_values, i64 %last_slot
  br label %read
read:
  %index = phi i64 [0, %begin_row], [%next_index, %advance]
  %source_pointer = getelementptr float, ptr %row_source, i64 %index
  %value = load float, ptr %source_pointer
  %has_free_slot = icmp ult i64 %index, %k
  br i1 %has_free_slot, label %find_slot, label %compare_smallest
compare_smallest:
  %smallest = load float, ptr %smallest_pointer
  %is_selected = fcmp ogt float %value, %smallest
  br i1 %is_selected, label %find_slot, label %advance
find_slot:
  %slot = phi i64 [%index, %read], [%last_slot, %compare_smallest], [%previous_slot, %shift]
  %value_pointer = getelementptr float, ptr %row_values, i64 %slot
  %index_pointer = getelementptr i32, ptr %row_indices, i64 %slot
  %is_first = icmp eq i64 %slot, 0
  br i1 %is_first, label %insert, label %compare_previous
compare_previous:
  %previous_slot = sub i64 %slot, 1
  %previous_value_pointer = getelementptr float, ptr %value_pointer, i64 -1
  %previous_value = load float, ptr %previous_value_pointer
  %is_larger = fcmp ogt float %value, %previous_value
  br i1 %is_larger, label %shift, label %insert
shift:
  %previous_index_pointer = getelementptr i32, ptr %index_pointer, i64 -1
  %previous_index = load i32, ptr %previous_index_pointer
  store float %previous_value, ptr %value_pointer
  store i32 %previous_index, ptr %index_pointer
  br label %find_slot
insert:
  %short_index = trunc i64 %index to i32
  store float %value, ptr %value_pointer
  store i32 %short_index, ptr %index_pointer
  br label %advance
advance:
  %next_index = add i64 %index, 1
  %is_row_complete = icmp eq i64 %next_index, %n
  br i1 %is_row_complete, label %end_row, label %read
end_row:
  %next_row = add i64 %row, 1
  %is_complete = icmp eq i64 %next_row, %row_count
  br i1 %is_complete, label %return, label %begin_row
return:
  ret void
}

; First the threads take whole rows, each in its own workspace. Then, if %shares_last_row, they share the phases of one
; more row in %shared_workspace.
define void @$entry_point(ptr %counters, i64 %separate_row_count, i64 %shares_last_row, i64 %thread_index,
                          ptr %shared_workspace, $region_parameters) nounwind {
start:
  %is_worker = icmp ne i64 %thread_index, 0
  %are_rows_finished = call i1 @run_tasks(ptr @run_row, i64 %separate_row_count, ptr %counters, i1 true, i1 %is_worker,
                                          $region_parameters)
  %has_shared_row = icmp ne i64 %shares_last_row, 0
  %continues = and i1 %are_rows_finished, %has_shared_row
  %record_offset = mul i64 %separate_row_count, $record_bytes
  %shared_record = getelementptr i8, ptr %record, i64 %record_offset
  br i1 %continues, label %run_phase, label %return
run_phase:
  %phase = phi i64 [0, %start], [%next_phase, %run_phase]
  %next_phase = add i64 %phase, 1
  %entry_pointer = getelementptr {ptr, i64}, ptr @phases, i64 %phase
  %entry = load {ptr, i64}, ptr %entry_pointer
  %task = extractvalue {ptr, i64} %entry, 0
  %chunk_count = extractvalue {ptr, i64} %entry, 1
  %counters_offset = mul i64 %next_phase, $counter_stride
  %phase_counters = getelementptr i8, ptr %counters, i64 %counters_offset
  ; A serial phase stays on the calling thread, whose cache holds its data.
  %is_parallel = icmp ugt i64 %chunk_count, 1
  %may_claim = select i1 %is_worker, i1 %is_parallel, i1 true
  %is_finished = call i1 @run_tasks(ptr %task, i64 %chunk_count, ptr %phase_counters, i1 %may_claim, i1 %is_worker,
                                    ptr %shared_workspace, ptr %shared_record, ptr %constants, ptr %color, ptr %depth)
  %has_next_phase = icmp ult i64 %next_phase, $phase_count
  %repeats = and i1 %is_finished, %has_next_phase
  br i1 %repeats, label %run_phase, label %return
return:
  ret void
}
