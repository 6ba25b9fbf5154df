// AArch64 frames of every shape, for tests that make up stacks. It is never run.
// A label `in_NAME` or `NAME_something` marks a place that a test samples or returns to.

.macro function name
    .type \name, %function
\name:
.endm

.macro end name
    .size \name, . - \name
.endm

    .text
    .globl _start
// No tables, as in a dynamic linker.
function _start
    mov x29, #0
    bl main
in_start:
    br x0
end _start

// As gcc writes it: the record is at the bottom of the frame, and the CFA follows sp.
function main
    .cfi_startproc
    stp x29, x30, [sp, #-48]!
    .cfi_def_cfa_offset 48
    .cfi_offset 29, -48
    .cfi_offset 30, -40
    mov x29, sp
    bl signed
in_main:
    blr x1
main_after_pointer:
    ldp x29, x30, [sp], #48
    .cfi_restore 29
    .cfi_restore 30
    .cfi_def_cfa_offset 0
    ret
    .cfi_endproc
end main

// As clang writes it, with a signed return address: the CFA follows x29.
function signed
    .cfi_startproc
    paciasp
    .cfi_negate_ra_state
signed_prologue:
    sub sp, sp, #32
    .cfi_def_cfa_offset 32
    stp x29, x30, [sp, #16]
    add x29, sp, #16
    .cfi_def_cfa 29, 16
    .cfi_offset 29, -16
    .cfi_offset 30, -8
    bl leaf
in_signed:
    .cfi_def_cfa 31, 32
    ldp x29, x30, [sp, #16]
    add sp, sp, #32
    .cfi_def_cfa_offset 0
    .cfi_restore 29
    .cfi_restore 30
signed_epilogue:
    autiasp
    .cfi_negate_ra_state
    ret
    .cfi_endproc
end signed

function leaf
    .cfi_startproc
    subs x0, x0, #1
in_leaf:
    b.ne leaf
    ret
    .cfi_endproc
end leaf

// The kernel's signal trampoline has no tables, and follows no call.
    nop
function sigreturn
    mov x8, #139
    svc #0
end sigreturn

function plt
    stp x16, x30, [sp, #-16]!
    adrp x16, main
in_plt_header:
    ldr x17, [x16, #8]
    add x16, x16, #8
    br x17
    adrp x16, main
in_plt:
    ldr x17, [x16, #16]
    add x16, x16, #16
    br x17
end plt

function clone
    .cfi_startproc
    mov x8, #220
    svc #0
in_clone:
    cmp x0, #0
    b.eq 1f
    ret
1:  brk #0
    .cfi_endproc
end clone

// No tables and no frame, as in the vdso.
function bare
    paciasp
    add x0, x0, #1
in_bare:
    add x0, x0, #1
    autiasp
    ret
end bare

// As older glibc describes its resolver: without the 16 bytes that the PLT pushed.
function resolver
    .cfi_startproc
    nop
    .cfi_rel_offset 30, 8
    stp x8, x9, [sp, #-208]!
    .cfi_adjust_cfa_offset 208
    bl leaf
in_resolver:
    brk #0
    .cfi_endproc
end resolver

function context_end
    nop
    mov x0, x19
    cbnz x0, leaf
end context_end
