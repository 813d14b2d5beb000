file(GLOB sources CONFIGURE_DEPENDS comm/*.c)
add_library(lk_comm OBJECT ${sources})

file(GLOB sources CONFIGURE_DEPENDS reference/*.c cpu/*.c)
add_library(lk_kernels OBJECT ${sources})
target_link_libraries(lk_kernels PUBLIC ${dependencies})

set(compute_objects $<TARGET_OBJECTS:lk_kernels>)
set(compute_objects ${compute_objects} PARENT_SCOPE)
set(kernel_objects ${compute_objects} $<TARGET_OBJECTS:lk_comm> PARENT_SCOPE)
