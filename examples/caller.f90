! Advances a state with an exported operator. Both files are raw 32-bit floats.
!
!     discoc export operator.safetensors --out exported && make -C exported
!     gfortran exported/disco_operator_interface.f90 examples/caller.f90 exported/libdisco_operator.a -o caller
!     ./caller state.raw 8 later.raw

program caller
    use disco_operator
    implicit none
    real(c_float), allocatable :: u(:), workspace(:)
    character(4096) :: argument
    integer :: unit, frame, frames

    if (command_argument_count() /= 3) error stop "usage: caller STATE FRAMES LATER"
    allocate (u(disco_operator_state_len), workspace(disco_operator_workspace_floats))
    call get_command_argument(1, argument)
    open (newunit=unit, file=argument, access="stream", status="old")
    read (unit) u
    close (unit)

    call get_command_argument(2, argument)
    read (argument, *) frames
    associate (dt => disco_operator_time_step)
        do frame = 0, frames - 1
            if (disco_operator_step(frame * dt, dt, u, workspace=workspace) /= 0) error stop "a step failed"
        end do
    end associate

    call get_command_argument(3, argument)
    open (newunit=unit, file=argument, access="stream", status="replace")
    write (unit) u
    close (unit)
end program
