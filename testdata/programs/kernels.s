# x86-64 assembly as numeric libraries write it. Each function counts %rdi down.
	.text

# It has no tables, aligns its stack, and keeps the old stack pointer in %rbx.
	.globl aligned
	.type aligned, @function
aligned:
	sub $16, %rsp
	mov %rbx, (%rsp)
	mov %rbp, 8(%rsp)
	mov %rsp, %rbx
	sub $256, %rsp
	and $-128, %rsp
	mov %rdi, %rbp
1:	dec %rbp
	jnz 1b
	mov %rbx, %rsp
	mov (%rsp), %rbx
	mov 8(%rsp), %rbp
	add $16, %rsp
	ret
	.size aligned, . - aligned

# Its tables say nothing of its frame, on top of which is an address that looks like a caller's.
	.globl blank
	.type blank, @function
blank:
	.cfi_startproc
	lea decoy_return(%rip), %rax
	push %rax
1:	dec %rdi
	jnz 1b
	pop %rax
	ret
	.cfi_endproc
	.size blank, . - blank

# Its tables describe only a part of its frame.
	.globl partial
	.type partial, @function
partial:
	.cfi_startproc
	push %rbx
	.cfi_adjust_cfa_offset 8
	push %rdi
	push %rdi
1:	dec %rdi
	jnz 1b
	add $16, %rsp
	pop %rbx
	.cfi_adjust_cfa_offset -8
	ret
	.cfi_endproc
	.size partial, . - partial

	.type decoy, @function
decoy:
	.cfi_startproc
	call blank
decoy_return:
	ret
	.cfi_endproc
	.size decoy, . - decoy

	.section .note.GNU-stack, "", @progbits
