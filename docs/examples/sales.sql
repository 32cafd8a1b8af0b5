create table if not exists sales (region string, amount int);
insert overwrite table sales values ('north', 30), ('south', 120), ('north', 250);
select region, sum(amount) from sales group by region order by region;
