-- Written by `warren slurm install`. Remove this line to keep your changes.

local folder = string.match(debug.getinfo(1, "S").source, "^@(.*)/")
local warren = dofile(folder .. "/warren.lua")(folder)

---@param job_desc table
---@param part_list table<string, table>
---@return number
function slurm_job_submit(job_desc, part_list)
    return warren.admit(job_desc, part_list)
end

---@return number
function slurm_job_modify()
    return slurm.SUCCESS
end
